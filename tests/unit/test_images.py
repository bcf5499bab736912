import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from fedprompt.core import images
from fedprompt.core.errors import BrokenImageError
from fedprompt.core.images import images_under, open_image

ROWS, COLUMNS = np.mgrid[:48, :24]
COLOUR = np.stack([5 * ROWS, 10 * COLUMNS, 250 - 4 * ROWS], axis=-1).astype(np.uint8)
GREY = COLOUR[..., 0]


def on_its_side(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(COLOUR)).save(path, exif=exif, quality=98)


def saved_as(mode, **options):
    return lambda path: Image.fromarray(COLOUR).convert(mode).save(path, **options)


@pytest.mark.parametrize(
    ("name", "save", "expected"),
    [
        ("a.JPG", saved_as("RGB", quality=98), COLOUR),
        ("a.png", saved_as("RGBA"), COLOUR),
        ("a.BMP", saved_as("RGB"), COLOUR),
        ("a.webp", saved_as("RGB", lossless=True), COLOUR),
        ("cmyk.jpg", saved_as("CMYK", quality=98), COLOUR),
        ("really-png.jpg", saved_as("RGB", format="PNG"), COLOUR),
        ("Zoë à la gare.jpeg", on_its_side, COLOUR),
        ("grey.png", Image.fromarray(GREY).save, GREY[..., None]),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257).save, GREY[..., None]),
        ("deep.tiff", Image.fromarray(GREY.astype(np.uint16) * 257).save, GREY[..., None]),
    ],
)
def test_images_as_people_save_them(tmp_path, name, save, expected):
    save(tmp_path / name)
    (path,) = images_under(tmp_path)
    pixels = np.asarray(open_image(path))
    assert pixels.shape == COLOUR.shape
    assert np.abs(pixels.astype(int) - expected).mean() < 2


def test_system_files_are_passed_over(tmp_path):
    names = ["b.jpg", "a/z.png", "Thumbs.db", "._b.jpg", ".DS_Store", "__MACOSX/b.jpg", "x.txt"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert images_under(tmp_path) == [tmp_path / "a/z.png", tmp_path / "b.jpg"]


@pytest.mark.parametrize("kept", [0, 20, 400, -30])
@pytest.mark.parametrize("suffix", [".jpg", ".bmp", ".webp"])
def test_a_truncated_image_is_named(tmp_path, suffix, kept):
    path = tmp_path / f"cut{suffix}"
    Image.effect_noise((64, 64), 50).convert("RGB").save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(BrokenImageError, match=path.name):
        open_image(path)


def test_the_pixel_limit_is_enforced(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    Image.fromarray(COLOUR).save(tmp_path / "big.png")
    with pytest.raises(BrokenImageError, match="1,000 pixels"):
        open_image(tmp_path / "big.png")


@pytest.mark.parametrize("array", [COLOUR / 255, COLOUR.transpose(2, 0, 1), COLOUR[:0]])
def test_an_array_that_is_not_pixels_is_refused(array):
    with pytest.raises(BrokenImageError, match=r"uint8 RGB with shape \(height, width, 3\)"):
        open_image(array)


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_matches_pillows(tmp_path, orientation, suffix):
    exif, path = Image.Exif(), tmp_path / f"a{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(COLOUR).save(path, exif=exif)
    assert np.array_equal(open_image(path), ImageOps.exif_transpose(Image.open(path)))


def test_another_malformed_tag_does_not_stop_the_rotation(tmp_path):
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + orientation + resolution_as_text + bytes(4)
    Image.fromarray(np.rot90(COLOUR)).save(tmp_path / "a.jpg", exif=exif, dpi=(72, 72))
    assert open_image(tmp_path / "a.jpg").size == (24, 48)


@pytest.mark.parametrize(
    ("kind", "mode"), [("JPEG", "RGB"), ("PNG", "RGBA"), ("PNG", "P"), ("PNG", "I;16")]
)
def test_a_large_image_is_decoded_small_and_upright(tmp_path, kind, mode):
    exif = Image.Exif()
    exif[0x0112] = 6
    large = np.rot90(GREY).repeat(16, 0).repeat(16, 1)  # a JPEG decodes at an eighth at least
    deep = Image.fromarray(large.astype(np.uint16) * 257)
    image = deep if mode == "I;16" else Image.fromarray(large).convert(mode)
    image.save(tmp_path / "a", kind, exif=exif)
    small = images.decode_image(tmp_path / "a", "It", enough=48)
    assert (small.mode, small.size) == ("RGB", (24, 48))
    assert np.abs(np.asarray(small).astype(int) - GREY[..., None]).mean() < 2
