import numpy as np
import pytest

from fedprompt import FedPromptError
from fedprompt.broker.store import Store
from fedprompt.core.files import atomic_file, exclusive_folder
from fedprompt.core.prompts import Update


def send(store, sender, value, samples):
    tensors = {name: np.full_like(tensor, value) for name, tensor in store.latest.tensors.items()}
    update = Update.create(store.latest, tensors, sender=sender, samples=samples)
    store.save_update(sender, update.encode())


def test_a_round_is_averaged_by_sample_count_and_survives_restarts(bundle, tmp_path):
    store = Store(tmp_path, bundle, {})
    run = store.latest.header.run
    store.save_invited(["a", "../A", "c"])
    send(store, "a", 1.0, samples=300)
    send(store, "../A", 5.0, samples=100)

    store = Store(tmp_path, bundle, {})
    assert store.open_round() == ({"a", "../A", "c"}, {"a", "../A"})
    store.close_round(store.aggregate({"a", "../A"}))

    store = Store(tmp_path, bundle, {})
    assert (store.latest.header.run, store.latest.header.round) == (run, 1)
    assert (store.latest.tensors["prompts"] == 2.0).all()
    assert store.open_round() == (set(), set())
    assert {path.name for path in tmp_path.iterdir()} == {"latest.safetensors", "round.json"}


def test_an_update_left_by_a_crash_while_closing_is_not_counted_again(bundle, tmp_path):
    store = Store(tmp_path, bundle, {})
    send(store, "a", 1.0, samples=1)
    (path,) = tmp_path.glob("update-*")
    content = path.read_bytes()
    store.close_round(store.aggregate({"a"}))
    path.write_bytes(content)
    assert Store(tmp_path, bundle, {}).open_round() == (set(), set())


def test_state_of_another_bundle_or_other_options_is_left_alone(bundle, other_bundle, tmp_path):
    before = Store(tmp_path, bundle, {"mask": "none"}).latest.content
    with pytest.raises(FedPromptError, match=r"made for tiny.*another --state"):
        Store(tmp_path, other_bundle, {})
    with pytest.raises(FedPromptError, match="cannot change"):
        Store(tmp_path, bundle, {"mask": "official"})
    assert Store(tmp_path, bundle, {}).latest.content == before


def test_options_must_fit_the_exported_graph(bundle, tmp_path):
    with pytest.raises(FedPromptError, match="Export a bundle with them"):
        Store(tmp_path, bundle, {"upper": 6})


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_file(path) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert [found.read_bytes() for found in tmp_path.iterdir()] == [b"old"]


def test_a_state_folder_has_one_owner(tmp_path):
    with (
        exclusive_folder(tmp_path),
        pytest.raises(FedPromptError, match="in use"),
        exclusive_folder(tmp_path),
    ):
        pass
