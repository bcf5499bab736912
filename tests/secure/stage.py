"""A rehearsal whose devices can mask."""

import json

from fedprompt.edge_runtime.federation.masking import Masking
from fedprompt.formats.prompts import Prompts
from fedprompt.protocol.secure.messages import MAGIC
from tests.support.rehearsal import Rehearsal


class SecureRehearsal(Rehearsal):
    """`own` gives some devices' arguments for `Masking`."""

    def __init__(self, bundle, folder, policy, devices, own):
        self.folder = folder
        self._own = own
        super().__init__(bundle, folder / "aggregator", policy, devices)

    def masking_of(self, member):
        own = self._own.get(member.index, {})
        return Masking(self._bundle, self.folder / member.name, member.name, **own)

    def counted(self, number):
        """Each device's share of that round's step, for those that have one."""
        before, after = (
            Prompts.load(self.store.archive.path_of(n), None).tensors["bias"]
            for n in (number - 1, number)
        )
        moved = {member.name: (after - before)[member.index] for member in self.members}
        return {name: share for name, share in moved.items() if abs(share) > 1e-4}

    def answers(self, step):
        """Each with its sender."""
        found = (said(message) for message in self.sent if message.topic.endswith("/update"))
        return [(name, own) for name, own in found if own and own["step"] == step]

    def drop_out(self, indices, step):
        """These devices go silent for good as they are asked for this step."""

        def loses(message):
            name, question = said(message)
            index = int(name[1:]) if question else None
            if index in indices and message.topic.endswith("/prompts") and question["step"] == step:
                self.wires[index].cut()
            return False

        self.loses = loses

    def refusal_to(self, name):
        directives = [m for m in self.sent if m.topic.endswith(f"/{name}/directive")]
        return json.loads(directives[-1].payload)["refusal"] if directives else None


def said(message):
    """The device that a message is from or for, and its content if it is of a secure round."""
    is_secure = message.payload.startswith(MAGIC)
    content = json.loads(message.payload.removeprefix(MAGIC)) if is_secure else None
    return message.topic.split("/")[-2], content
