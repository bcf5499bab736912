"""From images as people save them to the RGB pixels that a bundle takes."""

import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from fedprompt.core.architecture import ImageModel
from fedprompt.core.errors import BrokenImageError, FedPromptError, first_line

ImageLike: TypeAlias = str | os.PathLike[str] | Image.Image | np.ndarray

IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".webp",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
)
MAX_PIXELS = 64_000_000
MAX_SIDE = 32_768  # resizing takes memory by the row, however narrow the rows are
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Content decides the format, so name those allowed: Pillow would hand EPS to Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM")
_DECODE_ERRORS = (OSError, ValueError, SyntaxError, struct.error, Image.DecompressionBombError)
_SYSTEM_FOLDERS = {"__macosx", "@eadir", "$recycle.bin", "system volume information"}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_STRIP_ROWS = 32
_RESAMPLING = {"bicubic": Image.Resampling.BICUBIC, "bilinear": Image.Resampling.BILINEAR}


def subfolders(folder: Path) -> list[Path]:
    return [entry for entry in _visible_entries(folder) if entry.is_dir()]


def images_in(folder: Path) -> list[Path]:
    """The image files directly in a folder, sorted."""
    return [
        entry
        for entry in _visible_entries(folder)
        if entry.suffix.lower() in IMAGE_SUFFIXES and not entry.is_dir()
    ]


def images_under(folder: Path) -> list[Path]:
    """The image files at any depth, sorted."""
    found = images_in(folder)
    for child in subfolders(folder):
        if not (child.is_symlink() and folder.resolve().is_relative_to(child.resolve())):
            found += images_under(child)
    return sorted(found)


def expand_images(paths: Iterable[Path]) -> list[Path]:
    """Keep files as given, and replace each folder by its images."""
    files: list[Path] = []
    for path in paths:
        if not path.exists():
            raise FedPromptError(f"{path} does not exist. Check the path.")
        found = images_under(path) if path.is_dir() else [path]
        if not found:
            raise no_images_error(path)
        files += found
    return files


def no_images_error(folder: Path) -> FedPromptError:
    return FedPromptError(
        f"{folder} holds no images. Give a folder with {', '.join(IMAGE_SUFFIXES)} files."
    )


def open_image(source: ImageLike) -> Image.Image:
    """Decode to upright 8-bit RGB. Opening the result again changes nothing."""
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if not isinstance(source, str | os.PathLike | Image.Image):
        raise BrokenImageError(
            f"A {type(source).__name__} is not an image. Pass a path, a PIL image or an RGB array"
        )
    return decode_image(source, source)


def decode_image(
    source: str | os.PathLike[str] | Image.Image | BinaryIO,
    name: object,
    max_pixels: int | None = None,
    enough: int | None = None,
) -> Image.Image:
    """Decode to upright RGB, reduced by a whole factor that leaves `enough` on the longer side."""
    try:
        if isinstance(source, Image.Image):
            return _to_rgb(source, max_pixels or MAX_PIXELS, enough)
        with Image.open(source, formats=_FORMATS) as image:
            return _to_rgb(image, max_pixels or MAX_PIXELS, enough)
    except UnidentifiedImageError as error:
        raise BrokenImageError(f"{name} is not a readable image: unknown content") from error
    except _DECODE_ERRORS as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise BrokenImageError(f"{name} is not a readable image: {cause}") from error


def cut_out(pixels: np.ndarray, box: np.ndarray) -> np.ndarray:
    """A view of left, top, right, bottom. A box outside the picture gives its nearest pixels."""
    size = np.array(pixels.shape[1::-1])
    left, top = starts = np.round(box[:2]).clip(0, size - 1).astype(int)
    right, bottom = np.round(box[2:4]).clip(starts + 1, size).astype(int)
    return pixels[top:bottom, left:right]


def to_pixels(image: Image.Image, architecture: ImageModel) -> np.ndarray:
    """Resize to uint8 (H, W, 3). Normalisation is part of the model."""
    height, width = architecture.size
    resize = ImageOps.fit if architecture.resize == "crop" else Image.Image.resize
    return np.asarray(resize(image, (width, height), _RESAMPLING[architecture.interpolation]))


def _visible_entries(folder: Path) -> list[Path]:
    try:
        return sorted(
            entry
            for entry in folder.iterdir()
            if not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_FOLDERS
        )
    except OSError as error:
        raise FedPromptError(
            f"Cannot list {folder}: {error.strerror}. Check the path and its rights."
        ) from error


def _to_rgb(image: Image.Image, max_pixels: int, enough: int | None) -> Image.Image:
    if not 0 < image.width * image.height <= max_pixels:
        raise ValueError(f"it is {image.height}x{image.width}; 1 to {max_pixels:,} pixels fit")
    if max(image.size) > MAX_SIDE:
        raise ValueError(f"it is {image.height}x{image.width}; a side may be {MAX_SIDE:,} at most")
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known range")
    if (factor := _reduction(image, enough)) > 1:  # a JPEG is then decoded small to begin with
        image.draft(None, (max(image.width // factor, 1), max(image.height // factor, 1)))
    _load(image)  # first, since TIFF turns itself upright as it loads
    # Not exif_transpose, which rewrites the other tags and fails on any that is malformed.
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if (factor := _reduction(image, enough)) > 1:
        image = _reduced(image, factor)
    upright = image if turn is None else image.transpose(turn)
    rgb = _in_rgb(upright)
    rgb.info = {}  # else its orientation, in EXIF or XMP, would be applied again
    return rgb


def _in_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white instead of scaling
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    if image.mode == "P":  # a palette with transparency warns when converted directly
        image = image.convert("RGBA")
    return image.convert("RGB")  # a copy, even of RGB


def _reduction(image: Image.Image, enough: int | None) -> int:
    return max(image.size) // enough if enough else 1


def _reduced(image: Image.Image, factor: int) -> Image.Image:
    """Strip by strip, so that no second copy of the full size is made."""
    small = Image.new("RGB", (-(-image.width // factor), -(-image.height // factor)))
    rows = _STRIP_ROWS * factor
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        small.paste(_in_rgb(strip).reduce(factor), (0, top // factor))
    return small


def _load(image: Image.Image) -> None:
    """Pillow scrambles a sideways TIFF that it maps into memory, which takes the file's name."""
    if not isinstance(image, TiffImageFile):
        image.load()
        return
    filename, image.filename = image.filename, ""
    try:
        image.load()
    finally:
        image.filename = filename


def _from_array(array: np.ndarray) -> Image.Image:
    pixels = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    has_image_shape = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))
    if not has_image_shape or pixels.size == 0 or pixels.dtype not in (np.uint8, np.uint16):
        raise BrokenImageError(
            f"An array of {array.dtype} with shape {array.shape} is not an image. "
            "Pass uint8 RGB with shape (height, width, 3)"
        )
    return Image.fromarray(pixels if pixels.dtype == np.uint8 else _to_8_bits(pixels)).convert(
        "RGB"
    )


def _to_8_bits(pixels: np.ndarray) -> np.ndarray:
    return (pixels.clip(0, 65535) >> 8).astype(np.uint8)
