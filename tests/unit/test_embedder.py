import threading

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from fedprompt import FedPromptError
from fedprompt.edge_runtime import Embedder
from fedprompt.formats.prompts import Prompts, Update
from tests.support.tiny import loud_prompts, noise
from tests.support.waiting import wait_until


def test_paths_pil_images_and_arrays_give_the_same_unit_vectors(bundle, tmp_path):
    embedder, pixels = Embedder(str(bundle.folder)), noise(1, (50, 20))[0]
    Image.fromarray(pixels).save(path := tmp_path / "crop.png")
    vectors = embedder([path, str(path), Image.open(path), pixels])
    assert (vectors.shape, vectors.dtype) == ((4, 32), np.float32)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-6)
    for alone in (path, str(path), Image.open(path), pixels):
        np.testing.assert_allclose(embedder(alone).repeat(4, axis=0), vectors, atol=1e-6)
    assert embedder([]).shape == (0, 32)


def test_a_row_does_not_depend_on_its_batch(bundle):
    embedder, images = Embedder(bundle, loud_prompts(bundle)), noise(19)
    alone = np.concatenate([embedder(image) for image in images])
    np.testing.assert_allclose(embedder(iter(images)), alone, atol=1e-5)


def test_what_is_hidden_cannot_change_its_own_row_and_other_rows_stay(bundle):
    embedder, (person, other) = Embedder(bundle, loud_prompts(bundle)), noise(2)
    blocked = np.concatenate([person[:24], other[24:]])
    legs = np.array([[False], [False], [False], [True]])
    vectors = embedder([person, blocked, blocked], hidden=[legs, legs.repeat(9, axis=0), None])
    np.testing.assert_allclose(vectors[0], vectors[1], atol=1e-6)
    np.testing.assert_allclose(vectors[2], embedder(blocked)[0], atol=1e-6)
    assert abs(vectors[2] - embedder(person)).max() > 1e-3


@pytest.mark.parametrize(
    ("hidden", "message"),
    [
        ([None, None], "2 entries for 1 images"),
        ([np.ones((4, 2), bool)], "covers a whole crop"),
        ([np.full((4, 2), 255)], "bool array"),
    ],
)
def test_mistakes_in_what_is_hidden_are_named(bundle, hidden, message):
    with pytest.raises(FedPromptError, match=message):
        Embedder(bundle)(noise(1), hidden=hidden)


def test_a_broken_image_fails_the_call_by_name(bundle, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(FedPromptError, match=r"cut\.jpg"):
        Embedder(bundle)([noise(1)[0], tmp_path / "cut.jpg"])


def test_a_swap_during_a_call_waits_for_the_next_call(bundle):
    old, new, images = loud_prompts(bundle, 1), loud_prompts(bundle, 2), noise(6)
    embedder = Embedder(bundle, old, batch_size=2)
    expected = embedder(images)

    def swap_halfway():
        yield from images[:3]
        embedder.load_prompts(new)
        yield from images[3:]

    assert np.array_equal(embedder(swap_halfway()), expected)
    assert np.array_equal(embedder(images), Embedder(bundle, new, batch_size=2)(images))
    assert not np.allclose(embedder(images), expected, atol=1e-2)


def test_no_thread_sees_half_of_a_swap(bundle):
    versions = [None, loud_prompts(bundle, 1), loud_prompts(bundle, 2, mask="official")]
    images = noise(5)
    whole = [Embedder(bundle, prompts, batch_size=2)(images).tobytes() for prompts in versions]
    embedder, seen, done = Embedder(bundle, batch_size=2), [], threading.Event()

    def serve():
        while not done.is_set():
            seen.append(embedder(images).tobytes())

    def swap():
        while not done.is_set():
            for prompts in versions:
                embedder.load_prompts(prompts)

    threads = [threading.Thread(target=work) for work in (serve, serve, swap)]
    for thread in threads:
        thread.start()
    try:
        wait_until(lambda: len(seen) >= 200 and set(whole) <= set(seen))
        assert all(thread.is_alive() for thread in threads)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert set(seen) == set(whole)


def flipped(content):
    return content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]


def changed(prompts, **tensors):
    return Prompts.create(prompts.header, prompts.tensors | tensors).content


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda good, other: other.content, "made for other at 32x16.*holds tiny at 32x16"),
        (lambda good, other: good.content[:-10], "damaged"),
        (lambda good, other: flipped(good.content), "damaged"),
        (lambda good, other: b"", "damaged"),
        (lambda good, other: safetensors.numpy.save(good.tensors), "not written by fedprompt"),
        (lambda good, other: changed(good, bias=np.zeros(3, "f")), "bundle takes"),
        (lambda good, other: changed(good, bias=np.full(50, np.nan, "f")), "not finite"),
        (lambda good, other: Update.create(good, {}, sender="a", samples=1).encode(), "'kind'"),
    ],
)
def test_bad_prompts_are_named_and_the_old_ones_stay(bundle, other_bundle, tmp_path, make, message):
    good, path = loud_prompts(bundle, 7), tmp_path / "bad.safetensors"
    embedder = Embedder(bundle, good)
    before = embedder(noise(1))
    path.write_bytes(make(good, loud_prompts(other_bundle)))
    with pytest.raises(FedPromptError, match=f"bad.safetensors.*{message}"):
        embedder.load_prompts(path)
    assert embedder.round == 7
    assert np.array_equal(embedder(noise(1)), before)
