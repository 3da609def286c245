"""Restores the colours in the HDF5 files that Mobile ALOHA's recorder marks with the attribute `compress`.

That recorder hands each camera's RGB array to OpenCV's JPEG encoder, which expects BGR. OpenCV's decoder gives the same
array back, but any other decoder shows it with red and blue swapped.
"""

from dataclasses import replace

from playmill.formats.containers.member import Member, Members, unreadable
from playmill.formats.containers.pictures import holds_pictures, with_pictures_decoded
from playmill.model.errors import BrokenFileError

_JPEG_LENGTHS = "compress_len"


def as_the_cameras_saw(members: Members) -> Members:
    """Returns the members with each camera's pictures decoded to the arrays that the camera gave."""
    return {
        name: _unswapped(member) if name.startswith("observations/") and holds_pictures(member) else member
        for name, member in members.items()
        if name != _JPEG_LENGTHS
    }


def _unswapped(camera: Member) -> Member:
    try:
        decoded = with_pictures_decoded(camera, {})
    except BrokenFileError as fault:  # It must not reject a recording whose settings leave this camera out.
        return unreadable(camera.name, camera.shape, camera.limits, fault)
    if decoded.shape[3:] == (3,):
        decoded = decoded.mapped(lambda block: block[..., ::-1], decoded.shape[1:], decoded.dtype)
    # The order is now known, as a picture file's is, so `channel_order="bgr"` must not swap the colours again.
    return replace(decoded, origin="file")
