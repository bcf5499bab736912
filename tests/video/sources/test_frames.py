"""A frame's pixels: upright, in true colours, at any size."""

import struct

import av
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.sources import files
from tests.support.clips import add_video, frames_of

CORNERS = np.array([[(200, 30, 30), (30, 200, 30)], [(30, 30, 200), (250, 250, 250)]], np.uint8)
PIXELS = CORNERS.repeat(24, axis=0).repeat(32, axis=1)


def corners_of(pixels):
    return pixels[np.ix_([2, -3], [2, -3])].astype(int)


def assert_shows(frame, expected):
    assert frame.size == expected.shape[1::-1]
    assert frame.pixels.shape == expected.shape
    small = frame.resized(20, 30)
    assert small.shape == (30, 20, 3) and small.flags.c_contiguous
    for pixels in (frame.pixels, small):
        assert np.abs(corners_of(pixels) - corners_of(expected)).max() <= 6


@pytest.mark.parametrize("rotate", [0, 90, 180, 270, -90])
def test_pictures_are_turned_as_their_exif_says_and_then_as_asked(rotate, tmp_path):
    paths = [tmp_path / f"{orientation}.jpg" for orientation in range(1, 9)]
    for path in paths:
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = int(path.stem)
        Image.fromarray(PIXELS).save(path, exif=exif, quality=95)
    for frame, path in zip(frames_of(tmp_path / "%d.jpg", rotate=rotate), paths, strict=True):
        upright = np.asarray(ImageOps.exif_transpose(Image.open(path)))
        assert_shows(frame, np.rot90(upright, -rotate // 90))


@pytest.mark.parametrize(("height", "says_so"), [(96, True), (480, False), (576, False)])
def test_an_interlaced_walker_has_no_combed_edges(height, says_so, tmp_path):
    pixels = np.zeros((height, 256, 3), np.uint8)
    pixels[0::2, 64:128] = pixels[1::2, 96:160] = 255
    with av.open(str(path := tmp_path / "a.mkv"), "w") as out:
        settings = {"crf": "5", "threads": "1"} | ({"flags": "+ildct"} if says_so else {})
        stream = out.add_stream("h264", 25, settings, width=256, height=height)
        for _ in range(3):
            out.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        out.mux(stream.encode())
    for frame in frames_of(path):
        assert frame.size == (256, height)
        assert np.abs(frame.pixels.astype(int) - pixels[0]).max() < 16


def test_a_progressive_picture_keeps_every_row():
    pixels = np.zeros((480, 256, 3), np.uint8)
    pixels[101] = 255
    picture = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(format="yuv420p")
    assert Frame(picture, 1, 0.0).pixels[100:103, 0, 0].tolist() == pytest.approx(
        [0, 255, 0], abs=3
    )


@pytest.mark.parametrize(
    ("matrix", "quarter_turns"),
    [((1, 0, 0, 1), 0), ((0, 1, -1, 0), -1), ((-1, 0, 0, -1), 2), ((0, -1, 1, 0), 1)],
)
def test_a_phones_video_is_turned_upright(matrix, quarter_turns, tmp_path):
    path = tmp_path / "a.mp4"
    with av.open(str(path), "w") as out:
        stream = add_video(out)
        for _ in range(3):
            out.mux(stream.encode(av.VideoFrame.from_ndarray(PIXELS, "rgb24")))
        out.mux(stream.encode())
    data = bytearray(path.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(data)
    assert_shows(frames_of(path)[-1], np.rot90(PIXELS, quarter_turns))
    assert files._suits_hardware(path) == (quarter_turns == 0)


@pytest.mark.parametrize(
    ("tags", "red"),
    [
        ({}, (81, 90, 240)),
        ({"colorspace": 1}, (63, 102, 240)),  # BT.709
        ({"color_range": 2}, (76, 85, 255)),  # from 0 to 255
        ({"colorspace": 3, "color_trc": 3, "color_primaries": 3}, (81, 90, 240)),  # reserved
        ({"colorspace": 9, "color_trc": 18, "color_primaries": 9}, (74, 97, 240)),  # HDR
    ],
)
def test_colours_follow_the_pictures_own_tags(tags, red):
    picture = av.VideoFrame(32, 32, "yuv420p")
    for plane, value in zip(picture.planes, red, strict=True):
        plane.update(bytes([value]) * plane.buffer_size)
    for tag, value in tags.items():
        setattr(picture, tag, value)
    frame = Frame(picture, 1, 0.0)
    assert frame.pixels[8, 8].tolist() == pytest.approx([255, 0, 0], abs=4)
    assert frame.resized(16, 16, "bgr24")[8, 8].tolist() == pytest.approx([0, 0, 255], abs=4)
    assert frame.resized(16, 8, "gray").shape == (8, 16)


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "RGB"])
def test_pictures_of_any_mode_and_odd_sizes(mode, tmp_path):
    image = Image.fromarray(PIXELS[:47, :63]).convert(mode, dither=Image.Dither.NONE)
    image.save(tmp_path / "1.png")
    assert_shows(frames_of(tmp_path / "%d.png")[0], np.asarray(image.convert("RGB")))


def test_an_interlaced_video_keeps_its_colours(tmp_path):
    with av.open(str(tmp_path / "a.ts"), "w") as out:
        stream = out.add_stream("h264", 25, {"x264-params": "tff=1"}, width=64, height=48)
        for _ in range(5):
            out.mux(stream.encode(av.VideoFrame.from_ndarray(PIXELS, "rgb24")))
        out.mux(stream.encode())
    frame = frames_of(tmp_path / "a.ts")[0]
    assert frame.picture.interlaced_frame
    assert_shows(frame, PIXELS)
