import io
import shutil
import struct
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

from farmfed.common.data.images.catalogue import list_photos, pixels_of, read_photos
from farmfed.common.data.images.decode import UnreadablePhotoError, decode, upright
from farmfed.common.io.cache import Cache

# Four coloured quarters, 64 wide and 96 high. As a phone does, pillow-heif stored them on their side, with the turn
# both in the container and as EXIF orientation 6. It must be applied once.
HEIC = Path(__file__).with_name("turned.heic")
QUARTERS = [[(220, 30, 30), (30, 200, 30)], [(30, 30, 220), (240, 240, 240)]]
LEAF = Image.fromarray(np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8))
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.mark.parametrize("folder", ["same-leaf", "same-leaf-grey"])
def test_every_phone_format_gives_the_upright_picture(shared, folder):
    reference = decode(shared / "photos" / folder / "reference.png", 64).astype(float)
    errors = {path.name: np.abs(decode(path, 64) - reference).mean() for path in (shared / "photos" / folder).iterdir()}
    assert max(errors.values()) < 4, errors


def test_an_enormous_picture_is_refused(tmp_path):
    Image.new("1", (16_000, 16_000)).save(tmp_path / "huge.png")
    with pytest.raises(UnreadablePhotoError, match="250 megapixels"):
        decode(tmp_path / "huge.png", 64)


def test_a_turned_heic_file_is_decoded_upright():
    assert upright(HEIC, 64).size == (64, 96)
    np.testing.assert_allclose(decode(HEIC, 64)[16::32, 16::32], QUARTERS, atol=6)


def test_a_heic_file_is_read_from_a_class_folder(tmp_path):
    (folder := tmp_path / "photos" / "rust").mkdir(parents=True)
    shutil.copy(HEIC, folder / "IMG_0001.HEIC")
    (photo,) = read_photos(list_photos(tmp_path / "photos"), Cache())
    assert photo.label == "rust"
    np.testing.assert_allclose(pixels_of(photo, 64, Cache())[16::32, 16::32], QUARTERS, atol=6)


def saved(image, kind, **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def read(content):
    return np.asarray(upright(io.BytesIO(content), 1000)).astype(int)


def exif(*entries):
    """Takes (tag, type, count, value), and checks none of them."""
    body = b"".join(struct.pack("<HHI4s", *entry) for entry in sorted(entries))
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + body + bytes(4)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_mistyped_tag_does_not_keep_a_photo_from_being_turned(kind):
    expected = np.rot90(read(saved(LEAF, kind)), -1)
    values = [(1, 1, b"H"), (2, 3, b"72"), (2, 2, b"7"), (2, 1, b""), (3, 2, b"H"), (7, 4, b"0230"), (11, 1, b"")]
    for tag, value in product([0x10F, 0x11A, 0x132, 0x213, 0x8769, 0x8825], values):
        tags = exif((0x112, 3, 1, b"\6"), (0x128, 3, 1, b"\2"), (tag, *value))
        np.testing.assert_array_equal(read(saved(LEAF, kind, exif=tags)), expected, str((tag, value)))
    for value in [(1, 1, b"\6"), (2, 2, b"6"), (4, 1, b"\6")]:
        np.testing.assert_array_equal(read(saved(LEAF, kind, exif=exif((0x112, *value)))), expected)
    np.testing.assert_array_equal(read(saved(LEAF, kind, exif=b"Exif\0\0nonsense")), read(saved(LEAF, kind)))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_none_of_its_picture(options):
    whole = saved(LEAF, "JPEG", **options)
    for missing in (1, 2):
        np.testing.assert_array_equal(read(whole[:-missing]), read(whole))
    for length in range(whole.index(b"\xff\xda") + 20, len(whole) - 8):
        with pytest.raises(UnreadablePhotoError, match="damaged"):
            upright(io.BytesIO(whole[:length]), 1)


@pytest.mark.parametrize("channels", [0, slice(None)], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("dtype", "white"), [("f4", 1), ("f4", 255), ("f4", 65535), ("f8", 1), ("u2", 255), ("u2", 4095), ("u2", 65535)]
)
def test_a_deep_tiff_has_its_brightness(channels, dtype, white):
    pixels = np.asarray(LEAF)[..., channels]
    deep = (pixels * (white / 255)).astype(dtype)
    content = cv2.imencode(".tif", deep if deep.ndim == 2 else deep[..., ::-1], [cv2.IMWRITE_TIFF_COMPRESSION, 1])[1]
    assert np.abs(read(content.tobytes()) - np.atleast_3d(pixels)).max() <= 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_and_keeps_its_profile(orientation):
    options = {"tiffinfo": {0x112: orientation}, "icc_profile": display_p3()}
    # The bytes of an image twice as wide are the same picture in 16 bits, once its tags say so.
    wide = Image.fromarray(np.repeat(np.asarray(LEAF), 2).reshape(48, 128, 3))
    deep = saved(wide, "TIFF", **options).replace(struct.pack("<3H", 8, 8, 8), struct.pack("<3H", 16, 16, 16), 1)
    deep = deep.replace(struct.pack("<HHII", 0x100, 4, 1, 128), struct.pack("<HHII", 0x100, 4, 1, 64), 1)
    np.testing.assert_array_equal(read(deep), read(saved(LEAF, "TIFF", **options)))


def test_a_bigtiff_is_read():
    np.testing.assert_array_equal(read(saved(LEAF, "TIFF", big_tiff=True)), LEAF)


def test_gaps_and_highlights_do_not_darken_a_float_tiff():
    grey = np.asarray(LEAF)[..., 0]
    deep = np.float32(grey / 255)
    deep[0, :4] = np.nan, -9999, np.inf, 40
    np.testing.assert_array_equal(read(saved(Image.fromarray(deep), "TIFF"))[1:, :, 0], grey[1:])


def display_p3():
    """sRGB's profile, with Display P3's primaries."""
    profile = bytearray(SRGB)
    primaries = {b"rXYZ": (0.5151, 0.2412, -0.001), b"gXYZ": (0.292, 0.6922, 0.0419), b"bXYZ": (0.1571, 0.0666, 0.7841)}
    for tag, xyz in primaries.items():
        (start,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(65536 * value) for value in xyz))
    return bytes(profile)


@pytest.mark.parametrize(("kind", "mode"), [("JPEG", "RGB"), ("HEIF", "RGB"), ("PNG", "RGBA"), ("PNG", "P")])
def test_display_p3_is_converted_to_srgb(kind, mode):
    # CSS Color 4 gives sRGB's pure green as (0.4584, 0.9853, 0.2983) in Display P3.
    green = Image.new("RGB", (64, 64), (117, 251, 76)).convert(mode, palette=Image.Palette.ADAPTIVE)
    pixel = read(saved(green, kind, icc_profile=display_p3(), quality=100))[32, 32]
    assert pixel[0] < 20 and pixel[1] > 250 and pixel[2] < 10


def test_cmyk_is_converted_by_its_profile():
    # A press on which any mixture of inks is the grey of L* = 50.
    ramp = bytes(range(256))
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + (np.eye(3) * 65536).astype(">i4").tobytes()
    table += 4 * ramp + bytes([128] * 3 * 2**4) + 3 * ramp
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    pixels = read(saved(LEAF.convert("CMYK"), "JPEG", icc_profile=profile))
    assert np.ptp(pixels) <= 2


@pytest.mark.parametrize("profile", [SRGB, SRGB[:200], b"nonsense"], ids=["sRGB", "cut", "nonsense"])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_srgb_and_unusable_profiles_change_no_pixel(profile, mode):
    photo = LEAF.convert(mode)
    np.testing.assert_array_equal(read(saved(photo, "JPEG", icc_profile=profile)), read(saved(photo, "JPEG")))
