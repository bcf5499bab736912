"""A secure round of four devices, of which the last drops out. It is cut off before unmasking."""

import shutil

from fedprompt.broker.provisioning.folder import provision
from fedprompt.broker.rounds.coordinator import Policy
from fedprompt.broker.rounds.round import Rules
from fedprompt.formats.bundle import Bundle
from fedprompt.protocol.mqtt.credentials import AUTHORITY
from fedprompt.protocol.secure.signing import Signer
from tests.secure.stage import SecureRehearsal, said

DEVICES = 4


def freeze_secure_round(out, reid, scratch):
    names = [f"d{index}" for index in range(DEVICES)]
    provision(keys := scratch / "secure-keys", hosts=["hub.local"], add=names)
    own = {n: {"signer": Signer.load(keys / f"device-{name}")} for n, name in enumerate(names)}
    policy = Policy(rules=Rules(min_clients=DEVICES, deadline_s=20, rounds=1), secure=True)
    fleet = SecureRehearsal(Bundle.open(reid / "bundle"), scratch / "round", policy, DEVICES, own)
    start = fleet.store.latest
    fleet.drop_out({DEVICES - 1}, "masked")
    fleet.run_until(lambda: fleet.answers("confirm"))
    shutil.copytree(fleet.folder, out, ignore=shutil.ignore_patterns(names[-1], "status.json"))
    fleet.run_until(lambda: fleet.round == 1)

    shutil.copy(keys / "device-d0" / AUTHORITY, out)
    (out / "d0" / "update.safetensors").write_bytes(fleet.members[0].update_for(start).content)
    (out / "messages").mkdir()
    for message in fleet.sent:
        name, content = said(message)
        if name == "d0" and content:
            kind = "answer" if message.topic.endswith("/update") else "question"
            (out / "messages" / f"{content['step']}.{kind}").write_bytes(message.payload)
