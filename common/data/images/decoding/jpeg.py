"""Reading a JPEG that lacks its end marker, as some cameras and messengers write it."""

import io

from PIL import Image

_PROGRESSIVE_FRAME = b"\xff\xc2"
_SCAN = b"\xff\xda"
_END = b"\xff\xd9"
# Data for a decoder that still wants some, whichever restart marker it may be waiting for.
_FILLER = b"".join(bytes(range(90, 255)) + bytes([0xFF, restart]) for restart in [*range(0xD0, 0xD8), 0xD0])


def with_end_marker(content: bytes) -> io.BytesIO:
    """Return a JPEG file with an end marker added, or raise `OSError` if part of its picture is missing too.

    The decoder makes up whatever is missing before an end marker. So the picture is whole only if it stays the same
    when more data comes first.
    """
    content = content.removesuffix(_END[:1])
    ended, filled = (Image.open(io.BytesIO(content + tail), formats=["JPEG"]) for tail in (_END, _FILLER + _END))
    if ended.tobytes() != filled.tobytes() or (ended.info.get("progressive") and _lacks_scans(content, ended)):
        raise OSError("the end of the picture is missing")
    return io.BytesIO(content + _END)


def _lacks_scans(content: bytes, image: Image.Image) -> bool:
    """Tell whether a progressive JPEG stops before each band's 64 coefficients have had their last bit."""
    finished = 0
    for scan in content.rpartition(_PROGRESSIVE_FRAME)[2].split(_SCAN)[1:]:
        bands = scan[2]
        first, last, bits = scan[3 + 2 * bands : 6 + 2 * bands]
        if bits & 0x0F == 0:
            finished += bands * (last - first + 1)
    return finished < 64 * len(image.getbands())
