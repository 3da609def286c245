"""Turns LeRobot's depth maps into millimetres, as its own loader does by default.

LeRobot saves depth as TIFF pictures in the camera's unit, or as a video of 12-bit codes. The codes are spaced evenly
along the logarithm of the distance, so that they are finest near the camera.
"""

import math
from typing import Any

import numpy as np

from playmill.formats.containers.member import Member, shape_changes
from playmill.formats.containers.pictures import with_pictures_decoded
from playmill.formats.containers.video import VideoSpan
from playmill.formats.containers.video_pictures import Pictures
from playmill.formats.layout.steps import Notes
from playmill.model.errors import RecordingError
from playmill.model.messages import Message
from playmill.model.records import Record
from playmill.tables.columns import Array

_CODE_BITS = 12
_LAST_CODE = 2**_CODE_BITS - 1
_MILLIMETRES_A_METRE = np.float32(1000)
_MOST_MILLIMETRES = np.iinfo(np.uint16).max


class DepthCoding(Record):
    """How one camera's depth is stored. The defaults are those that LeRobot takes where its metadata is silent."""

    depth_unit: str | None = None
    """The unit of depth that is saved as pictures: "m" or "mm". It does not apply to a video."""
    depth_min: float = 0.01
    """The metres that a video's first code stands for."""
    depth_max: float = 10.0
    """The metres that its last code stands for."""
    shift: float = 3.5
    """The metres that are added to a distance before its logarithm is taken."""
    use_log: bool = True
    """False if the codes are spaced evenly along the distance itself."""


def depth_coding(feature: dict[str, Any]) -> DepthCoding | None:
    """Returns how a camera of `meta/info.json` stores depth, or None if it is not marked as a depth map."""
    info = {**(feature.get("video_info") or {}), **(feature.get("info") or {})}
    if not (info.get("is_depth_map") or info.get("video.is_depth_map")):
        return None
    given = {name.removeprefix("video."): value for name, value in info.items() if value is not None}
    return DepthCoding(**{name: given[name] for name in DepthCoding.model_fields if name in given})


def depth_of_pictures(camera: Member, coding: DepthCoding) -> Member:
    """Returns the depth that a camera saved as pictures, in millimetres if the metadata gives its unit."""
    depth = with_pictures_decoded(camera, {})
    if coding.depth_unit != "m":
        return depth
    return depth.mapped(
        lambda metres: metres.astype(np.float32) * _MILLIMETRES_A_METRE, depth.shape[1:], np.dtype("f4")
    )


def depth_of_video(name: str, clip: VideoSpan, coding: DepthCoding, notes: Notes) -> Pictures | None:
    """Returns a converter of the video's frames to depth, or None, with a warning, if they hold only pictures of it."""
    stored = clip.first_frame.format
    if (bits := stored.components[0].bits) == _CODE_BITS:
        notes.evidence[name] = "depth in millimetres, from LeRobot's 12-bit codes"
        return _DepthMaps(name, clip.first_frame, "gray12le", _millimetres_of_codes(name, coding))
    if bits > _CODE_BITS and len(stored.components) == 1:  # Other tools save the camera's own 16-bit values.
        notes.evidence[name] = "depth, with the video's own values"
        return _DepthMaps(name, clip.first_frame, "gray16le", np.arange(_MOST_MILLIMETRES + 1, dtype=np.uint16))
    text = (
        f"{name} is marked as depth, but its video is {stored.name}, which does not hold LeRobot's 12-bit codes. "
        "It is read as a picture, and its values are not distances."
    )
    notes.doubts.append(Message("depth_as_picture", text))
    return None


def _millimetres_of_codes(name: str, coding: DepthCoding) -> Array:
    """Returns the whole millimetres that each code stands for. It rounds to float32 wherever LeRobot's loader does."""
    near, far, shift = coding.depth_min, coding.depth_max, coding.shift
    if not (near < far and math.isfinite(near + far + shift)) or (coding.use_log and near + shift <= 0):
        raise RecordingError(
            f"meta/info.json gives {name} a depth from {near:g} to {far:g} m with a shift of {shift:g}, "
            "which no video can hold. Restore the values that it was recorded with.",
            code="bad_depth_range",
        )
    first, last = (math.log(near + shift), math.log(far + shift)) if coding.use_log else (near, far)
    metres = np.arange(_LAST_CODE + 1, dtype=np.float32) * np.float32((last - first) / _LAST_CODE) + np.float32(first)
    if coding.use_log:  # NumPy's float32 exponential differs between processors, so it is taken in float64.
        metres = np.exp(metres.astype(np.float64)).astype(np.float32) - np.float32(shift)
    millimetres = np.rint(metres.clip(np.float32(near), np.float32(far)) * _MILLIMETRES_A_METRE)
    return np.asarray(millimetres.clip(0, _MOST_MILLIMETRES), np.uint16)


class _DepthMaps(Pictures):
    """Converts a video's frames to (H, W, 1) depth. `depths` has the depth for each value of the format `grey`."""

    dtype = np.dtype(np.uint16)

    def __init__(self, name: str, first: Any, grey: str, depths: Array) -> None:
        super().__init__(first)
        self._name, self._grey, self._depths = name, grey, depths
        self.shape = (first.height, first.width, 1)

    def of(self, frame: Any) -> Array:
        if self.is_resized(frame):  # Scaling would blend near and far into distances that nothing is at.
            raise shape_changes(self._name, self.shape[:2], (frame.height, frame.width), "within its video")
        return np.asarray(self._depths.take(frame.to_ndarray(format=self._grey), mode="clip")[..., None])
