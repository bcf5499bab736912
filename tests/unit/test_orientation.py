"""A picture that is stored turned or mirrored gives what the upright one does, by every way in."""

import io

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import ExifTags, Image, PngImagePlugin

from fedprompt.core.images import decode_image, open_image
from fedprompt.data.classes import Example
from fedprompt.data.crops import Crop
from fedprompt.edge_runtime import CameraEmbedder, Classifier, Embedder, Gallery
from fedprompt.edge_runtime.api.routes import create_api
from tests.support.tiny import loud_prompts, noise

UPRIGHT = noise(1)[0]
# By EXIF orientation, the pixels that a camera stores for that picture.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.swapaxes(0, 1),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(UPRIGHT, -1),
}


def save(path, orientation, mode="RGB", **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(STORED[orientation]).convert(mode).save(path, exif=exif, **options)
    return path


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    return [save(tmp_path / f"photos/{orientation}.png", orientation) for orientation in STORED]


@pytest.fixture(scope="module")
def embedder(bundle):
    return Embedder(bundle, engine="cpu", threads=1)


def assert_all_equal(rows, expected):
    np.testing.assert_allclose(rows, np.repeat(expected, len(STORED), axis=0), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "RGB", {"quality": 100, "subsampling": 0}),
        ("a.png", "RGB", {}),
        ("a.png", "P", {}),
        ("a.webp", "RGB", {"lossless": True}),
        ("a.tiff", "RGB", {}),
        ("a.tiff", "RGBA", {}),
        ("a.tiff", "L", {}),
        ("a.tiff", "RGB", {"compression": "tiff_lzw"}),
    ],
)
def test_each_format_is_turned_once(tmp_path, name, mode, options):
    expected = np.asarray(Image.fromarray(UPRIGHT).convert(mode).convert("RGB"), int)
    for orientation in STORED:
        path = save(tmp_path / name, orientation, mode, **options)
        with Image.open(path) as given:
            once = [open_image(path), open_image(given), open_image(given)]
        once.append(decode_image(io.BytesIO(path.read_bytes()), "It"))
        for image in (*once, *map(open_image, once)):
            assert image.size == UPRIGHT.shape[1::-1], orientation
            # A palette is dithered in the stored direction.
            assert np.abs(image - expected).mean() < (25 if mode == "P" else 1), orientation


def test_an_orientation_in_xmp_is_applied_once(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", '<rdf:Description tiff:Orientation="6"/>')
    Image.fromarray(STORED[6]).save(tmp_path / "a.png", pnginfo=text)
    assert np.array_equal(open_image(open_image(tmp_path / "a.png")), UPRIGHT)


def test_the_callers_image_keeps_its_metadata(photos):
    with Image.open(photos[0]) as given:
        open_image(given)
        assert "exif" in given.info


def test_embedding(embedder, photos):
    expected = embedder(UPRIGHT)
    assert_all_equal(embedder(photos), expected)
    assert_all_equal(embedder(map(Image.open, photos)), expected)
    assert_all_equal(embedder(Crop(path, "ana", "a").open() for path in photos), expected)
    assert_all_equal(CameraEmbedder(embedder)(photos), CameraEmbedder(embedder)([UPRIGHT] * 8)[:1])


def test_a_box_is_cut_from_the_upright_frame(embedder, photos):
    crops = [Crop(path, "ana", "a", box=(2, 4, 12, 24)).open() for path in photos]
    assert_all_equal(embedder(crops), embedder(UPRIGHT[4:24, 2:12]))


def test_classifying(class_bundle, photos):
    bundle = class_bundle("head-only")
    probabilities = Classifier(bundle, loud_prompts(bundle), engine="cpu").probabilities
    opened = [Example(path, "cat").open() for path in photos]
    assert_all_equal(probabilities(opened), probabilities(UPRIGHT))


def test_the_embed_command(command, embedder, photos):
    command("edge_runtime embed photos --out v.npy --engine cpu")
    assert_all_equal(np.load("v.npy"), embedder(UPRIGHT))


def test_the_gallery_and_its_routes(embedder, photos, tmp_path):
    gallery = Gallery(embedder, tmp_path / "gallery.sqlite")
    client = TestClient(create_api(embedder, gallery, None, list), "http://127.0.0.1")
    client.post("/v1/people?name=Ana", content=photos[5].read_bytes()).raise_for_status()
    assert gallery.search(UPRIGHT).match.similarity == pytest.approx(1, abs=1e-3)
    for path in photos:
        vector = client.post("/v1/embed", content=path.read_bytes()).json()["vector"]
        np.testing.assert_allclose(vector, embedder(UPRIGHT)[0], atol=1e-5)
        match = client.post("/v1/search", content=path.read_bytes()).json()["match"]
        assert match["similarity"] == pytest.approx(1, abs=1e-3)
        assert gallery.search(path).match.similarity == pytest.approx(1, abs=1e-3)
