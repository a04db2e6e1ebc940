"""Finding when a photo was taken, from its EXIF or from the name that a phone or camera gave it."""

import re
from datetime import datetime, timedelta
from pathlib import Path

from PIL import ExifTags, Image

from .decode import FORMATS

# The plain DateTime tag is not among these, since it tells when the file was last edited.
TIME_TAGS = (ExifTags.Base.DateTimeOriginal, ExifTags.Base.DateTimeDigitized)
DATE = r"(?<!\d)(?P<year>(?:19|20)\d\d)[-_.:]?(?P<month>\d\d)[-_.:]?(?P<day>\d\d)"
CLOCK = r"(?P<hour>\d\d|\d(?=\D))[-_.:h]?(?P<minute>\d\d)[-_.:m]?(?P<second>\d\d)(?:\s?(?P<half>[AP])M\b)?"
# WhatsApp's IMG-20240131-WA0007 has only the day.
DATE_AND_TIME = re.compile(rf"{DATE}(?:-WA\d|(?:[-_T ]|\s\w{{1,3}}\s(?:\w{{3}}\s)?)?{CLOCK})", re.IGNORECASE)
UNIX_MILLISECONDS = re.compile(r"(?<![^\W_])1[3-9]\d{11}(?![^\W_])")


def time_in_exif(path: Path) -> datetime | None:
    """Return the time that the camera recorded in a photo, or None if there is none that can be read."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
    except Exception:  # Pillow raises errors of many types for a damaged tag, and the photo is of use without it.
        return None
    return next(filter(None, (time_in_text(str(tags.get(tag))) for tag in TIME_TAGS)), None)


def time_in_text(text: str) -> datetime | None:
    """Return the first time in a file's name or a tag, such as `IMG_20240131_154500` or `2024-01-31 at 3.45.00 PM`."""
    for match in DATE_AND_TIME.finditer(text):
        year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
        if half := match["half"]:
            hour = hour % 12 + 12 * (half.upper() == "P")
        try:
            return datetime(year, month, day, hour, minute, second)
        except ValueError:
            continue
    if match := UNIX_MILLISECONDS.search(text):
        return datetime(1970, 1, 1) + timedelta(seconds=int(match[0]) // 1000)
    return None
