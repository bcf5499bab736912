"""What the first release did not have: views, starters, a site's files, and secure rounds."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from cryptography import x509

from fedprompt import FedPromptError
from fedprompt.broker.rounds.coordinator import Policy
from fedprompt.broker.rounds.round import Rules
from fedprompt.broker.storage.archive import apply_pending_rollback
from fedprompt.broker.storage.store import Store
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.edge_runtime.config import DeviceConfig
from fedprompt.edge_runtime.federation.masking import Masking
from fedprompt.edge_runtime.layouts import Layouts
from fedprompt.edge_runtime.state_folder import adopt_folder
from fedprompt.formats.bundle import Bundle, FileEntry
from fedprompt.formats.prompts import Prompts
from fedprompt.formats.views import usable_views
from fedprompt.identity.store.cannot_link import are_apart
from fedprompt.identity.store.outbox import Outbox
from fedprompt.identity.store.regrouping import take_unannounced
from fedprompt.protocol.mqtt.chunks import Transfer
from fedprompt.protocol.secure.messages import Answer, Question, framed, unframed
from fedprompt.protocol.secure.signing import Signer
from tests.released.folders import RELEASES, unpacked
from tests.released.readings import answers_of, holds, settings_in, write_events
from tests.secure.stage import SecureRehearsal
from tests.support.insides import database_of

BUNDLE, SERVING = "fedbprompt/bundle", "fedbprompt/device/serving.safetensors"


@pytest.fixture(params=RELEASES[1:], ids=lambda path: path.name, autouse=True)
def release(request, tmp_path, monkeypatch):
    """Works in a copy of one release's folder."""
    monkeypatch.chdir(unpacked(request.param, tmp_path / "release"))


def read(name):
    return json.loads(Path(name).read_text())


def events_in(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def gallery_in(state):
    return Gallery(Embedder(BUNDLE, SERVING, engine="cpu"), f"{state}/gallery.sqlite")


@pytest.mark.parametrize("folder", [BUNDLE, "fedbprompt/int8"])
def test_a_bundle_serves_its_starter_prompts_through_its_views(folder):
    views = {path.name: FileEntry.of(path) for path in Path(folder).glob("view-*")}
    assert views and usable_views(Bundle.open(folder)).files == views
    person = np.load("people.npy")[0]
    assert (
        Embedder(folder, SERVING, engine="cpu")(person)[0] @ read("expected.json")["vector"] > 0.99
    )
    started = Embedder(folder, "fedbprompt/bundle/first-prompts.safetensors", engine="cpu")
    np.testing.assert_allclose(Embedder(folder, engine="cpu")(person), started(person), atol=1e-5)
    starter = Prompts.load("fedbprompt/starter.safetensors", None)
    assert started.bundle.spec.starter == starter.digest


def test_config_files_mean_what_they_did(caplog):
    expected = read("site/expected.json")["settings"]
    has_shared = expected["device.toml"].pop("share", False)  # which a site replaces
    assert holds(settings_in(Path("site")), expected)
    assert ("--site" in caplog.text) == has_shared


@pytest.mark.parametrize("state", ["site/device", "restored"])
def test_a_site_and_its_backup_give_the_same_answers(state, command, monkeypatch):
    monkeypatch.chdir("release")
    if state == "restored":
        command(f"edge_runtime gallery restore --state {state} site/backup.sqlite")
    expected = read("site/expected.json")
    for path, answer in answers_of(gallery_in(state), expected["answers"]).items():
        assert holds(answer, expected["answers"][path]), path
    layouts = Layouts(DeviceConfig.load(Path("site/device.toml")).cameras, Path(state))
    assert holds(layouts.of("Front door").model_dump(mode="json"), expected["drawn"])
    assert layouts.of("till").zones and not layouts.is_drawn("till")


def test_corrections_still_bind_and_are_still_to_be_announced():
    gallery, expected = gallery_in("site/device"), read("site/expected.json")
    database = database_of(gallery)
    first, parted = map(gallery.person, expected["apart"])
    assert are_apart(database, first, parted)
    merge, split = sorted(take_unannounced(database), key=lambda one: -one.end)
    assert (split.previous, split.person) == (first, parted)
    assert gallery.person(merge.previous.number) == merge.person != merge.previous
    with pytest.raises(FedPromptError, match="seen at the same time"):
        gallery.merge(*expected["together"])
    assert database.column("SELECT fleet_id FROM forgotten") == [expected["forgotten"]]


def test_waiting_events_reach_each_receiver_from_where_it_was():
    events = events_in("site/events.jsonl")
    outbox = Outbox(database_of(gallery_in("site/device")), ["ahead", "behind"])
    for receiver, waiting in (("ahead", events[1:]), ("behind", events)):
        sent = []
        while queued := outbox.next_for(receiver):
            sent.append(json.loads(queued.body))
            outbox.mark_delivered(receiver, queued)
        assert sent == waiting


def test_events_have_the_same_keys_and_values():
    write_events(Path("now.jsonl"))
    before, now = events_in("site/events.jsonl"), events_in("now.jsonl")
    for old, new in zip(before, now[: len(before)], strict=True):
        assert holds(new, old | {"id": new["id"]}), old


def test_a_waiting_rollback_is_made():
    state = Path(shutil.copy("site/rollback.json", "fedbprompt/aggregator")).parent
    store = Store(state, Bundle.open(BUNDLE), {})
    apply_pending_rollback(state, store.archive)
    header = store.latest.header
    assert (header.round, header.rollback.to, header.rollback.paused) == (2, 0, True)


def test_what_was_set_aside_comes_back_with_its_bundle():
    adopt_folder(Path("site/moved"), Bundle.open(BUNDLE))
    for name in ("latest.safetensors", "serving.safetensors", "local.safetensors"):
        assert Path("site/moved", name).read_bytes() == Path("fedbprompt/device", name).read_bytes()


def test_a_secure_round_is_finished_without_the_device_that_dropped_out():
    (attempt,) = Path("secure").rglob("attempt.json")
    policy = Policy(rules=Rules(min_clients=4, deadline_s=20, rounds=1), secure=True)
    name = read(attempt)["name"]
    fleet = SecureRehearsal(Bundle.open(BUNDLE), Path("secure"), policy, 3, {})
    fleet.run_until(lambda: fleet.round == 1)
    assert {answer["attempt"] for _, answer in fleet.answers("reveal")} == {name}
    assert fleet.counted(1) == pytest.approx(dict.fromkeys(["d0", "d1", "d2"], 1 / 3), abs=1e-5)


def test_a_device_answers_a_secure_round_as_it_did():
    bundle = Bundle.open(BUNDLE)
    start = Prompts.load("secure/aggregator/latest.safetensors", bundle)
    update = Transfer.of(Path("secure/d0/update.safetensors").read_bytes())
    masking = Masking(bundle, Path("secure/d0"), "d0")
    for step in ("keys", "shares", "masked", "confirm", "reveal"):
        masking.hear(Path(f"secure/messages/{step}.question").read_bytes())
        answer = masking.answer(start, update)
        if step == "masked":
            stored = Path("secure/aggregator/updates").rglob("*.safetensors")
            assert masking.masked(start).content in [path.read_bytes() for path in stored]
        else:
            sent = Path(f"secure/messages/{step}.answer").read_bytes()
            assert answer == unframed(Answer, sent) and framed(answer)[:4] == sent[:4]


def test_signed_keys_are_still_trusted():
    question = unframed(Question, Path("secure/messages/shares.question").read_bytes())
    signer = Signer(x509.load_pem_x509_certificate(Path("secure/ca.crt").read_bytes()), None, None)
    signer.check(question.roster, question.tuned_from, question.attempt)
    with pytest.raises(FedPromptError, match="not signed"):
        signer.check(question.roster, question.tuned_from, "0" * 32)
