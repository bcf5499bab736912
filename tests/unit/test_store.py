import pytest

from fedprompt import FedPromptError
from fedprompt.broker.limits import Limits
from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.broker.storage import inbox as inbox_module
from fedprompt.broker.storage.archive import Summary
from fedprompt.broker.storage.store import Store
from fedprompt.core.files import atomic_file, exclusive_folder
from fedprompt.protocol.mqtt.chunks import Chunk, Transfer
from tests.support.fleet import flat_update


def send(store, sender, value, samples):
    inbox, transfer = (
        store.inbox(Limits()),
        Transfer.of(flat_update(store.latest, sender, value, samples).encode()),
    )
    inbox.spool(sender, Chunk.read(transfer.chunk(0), inbox.max_size))
    inbox.check(sender, len(transfer.content))
    inbox.keep([sender])


def close(store):
    inbox = store.inbox(Limits())
    prompts = next_prompts(store.bundle, store.latest, inbox.receipts(), inbox.update_from)
    store.archive.add(prompts, Summary(round=prompts.header.round, closed_at=0))


def open_round(store):
    return store.invited(), set(store.inbox(Limits()).receipts())


def test_a_round_is_averaged_by_sample_count_and_survives_restarts(bundle, tmp_path):
    store = Store(tmp_path, bundle, {})
    run = store.latest.header.run
    store.save_invited(["a", "../A", "c"])
    send(store, "a", 1.0, samples=300)
    send(store, "../A", 5.0, samples=100)

    store = Store(tmp_path, bundle, {})
    assert open_round(store) == ({"a", "../A", "c"}, {"a", "../A"})
    close(store)

    store = Store(tmp_path, bundle, {})
    assert (store.latest.header.run, store.latest.header.round) == (run, 1)
    assert (store.latest.tensors["prompts"] == 2.0).all()
    assert len(list(tmp_path.glob("updates/*/*"))) == 2  # as after a crash while closing
    assert open_round(store) == (set(), set())
    store.clear_old_updates()
    assert not list(tmp_path.glob("updates/*"))


@pytest.mark.parametrize("fault", ["damaged", "missing"])
def test_lost_prompts_can_be_restored_from_the_kept_rounds(bundle, tmp_path, fault):
    store = Store(tmp_path, bundle, {})
    send(store, "a", 1.0, samples=1)
    close(store)
    path = store.archive.latest_path
    path.write_bytes(b"cut") if fault == "damaged" else path.unlink()
    with pytest.raises(FedPromptError, match="Copy the newest file of rounds/"):
        Store(tmp_path, bundle, {})
    path.write_bytes(store.archive.path_of(1).read_bytes())
    assert Store(tmp_path, bundle, {}).latest.content == store.latest.content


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


@pytest.mark.parametrize("room", [0, 9, 17, 100])
def test_a_spool_joins_pieces_wherever_it_held_them(tmp_path, monkeypatch, room):
    monkeypatch.setattr(inbox_module, "_MAX_HELD_BYTES", room)
    own, path = inbox_module.Spool(), tmp_path / "file"
    abandoned = [(offset, b"xxxx") for offset in (12, 4, 8, 0)]
    for offset, data in [*abandoned, (8, b"ij"), (0, b"abcd"), (4, b"efgh")]:
        own.add(path, offset, memoryview(data))
    assert path.exists() == (room < 16)
    assert own.finish(path, 10) == path.read_bytes() == b"abcdefghij"
