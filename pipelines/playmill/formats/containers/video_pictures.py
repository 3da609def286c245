"""Turns decoded video frames into the RGB pictures that a player would show: upright, in 8 bits, and of one size."""

import math
from typing import Any

import numpy as np
import xxhash

from playmill.tables.columns import Array

_PQ, _HLG = 16, 18  # FFmpeg's numbers for the two transfer functions of HDR.
_BT709_PRIMARIES = 1
_PIXEL = np.dtype("V3")


class Pictures:
    """Converts the frames of one video, on one thread. Its `first` frame gives the size and the orientation of all.

    With a `size`, a frame is scaled to that height and width before its colours are converted, which is far quicker
    than after. Each pixel is then the mean of the area that it covers, or with `by_points` the pixel at its centre.
    """

    dtype: np.dtype[Any] = np.dtype(np.uint8)

    def __init__(self, first: Any, size: tuple[int, int] | None = None, *, by_points: bool = False) -> None:
        from av.video.reformatter import Interpolation, VideoReformatter

        self._converter, self._first_size = VideoReformatter(), (first.height, first.width)
        same_on_every_cpu = Interpolation.FULL_CHR_H_INT | Interpolation.ACCURATE_RND | Interpolation.BITEXACT
        self._scaling = (Interpolation.POINT if by_points else Interpolation.AREA) | same_on_every_cpu if size else None
        # A player shows the pixel (x, y) at (ax + cy, bx + dy). Other angles go to the nearest quarter turn.
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        self._is_on_its_side = abs(b) > abs(a)
        self._row_step, self._column_step = (-1 if each < 0 else 1 for each in ((b, c) if abs(b) > abs(a) else (d, a)))
        turn = -1 if self._is_on_its_side else 1
        height, width = size or self._first_size[::turn]
        self._height, self._width = (height, width)[::turn]
        self.shape: tuple[int, int, int] = (height, width, 3)

    def is_resized(self, frame: Any) -> bool:
        return (frame.height, frame.width) != self._first_size

    def of(self, frame: Any) -> Array:
        """Returns a frame as (H, W, 3) bytes. One of another size is scaled to fit, in the middle of a black one."""
        if not self.is_resized(frame):
            return self._upright(self._as_rgb(frame, self._height, self._width))
        high, wide = frame.height / self._first_size[0], frame.width / self._first_size[1]
        height = max(1, round(self._height * high / max(high, wide)))
        width = max(1, round(self._width * wide / max(high, wide)))
        top, left = (self._height - height) // 2, (self._width - width) // 2
        whole = np.zeros((self._height, self._width, 3), np.uint8)
        whole[top : top + height, left : left + width] = self._as_rgb(frame, height, width)
        return self._upright(whole)

    def hash_of(self, frame: Any) -> int:
        """Returns a 64-bit hash of a frame's pixels. It hashes YUV as decoded, which is far quicker than converting."""
        components = frame.format.components
        if not (frame.format.is_planar and len(frame.planes) == len(components)):
            return xxhash.xxh3_64_intdigest(np.ascontiguousarray(frame.to_ndarray(format="rgb24")).data)
        hasher = xxhash.xxh3_64()
        for plane in frame.planes:
            lines = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)  # Each line ends in padding.
            hasher.update(np.ascontiguousarray(lines[:, : plane.width * math.ceil(components[0].bits / 8)]).data)
        return hasher.intdigest()

    def _as_rgb(self, frame: Any, height: int, width: int) -> Array:
        is_hdr = frame.color_trc in (_PQ, _HLG)
        # The converter's own threads cost more than they save.
        converted = self._converter.reformat(
            frame, width, height, "rgb48le" if is_hdr else "rgb24", interpolation=self._scaling, threads=1
        )
        if not is_hdr:
            return np.ascontiguousarray(converted.to_ndarray())
        from playmill.formats.containers.video_tones import tone_mapped

        is_bt2020 = frame.color_primaries != _BT709_PRIMARIES
        return tone_mapped(converted.to_ndarray(), is_hlg=frame.color_trc == _HLG, is_bt2020=is_bt2020)

    def _upright(self, picture: Array) -> Array:
        pixels = picture.view(_PIXEL)  # NumPy moves whole pixels faster than their bytes.
        turned = pixels.swapaxes(0, 1) if self._is_on_its_side else pixels
        return np.ascontiguousarray(turned[:: self._row_step, :: self._column_step]).view(np.uint8)
