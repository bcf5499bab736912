"""Checks on a capture of every topic."""

import json
from collections import defaultdict

from fedprompt.core.mqtt.chunks import Assembler
from fedprompt.core.prompts import Update, max_transfer_bytes


def updates_in(capture, bundle, tensors=("prompts", "bias", "centre", "variation")):
    """Return the updates, after checking that devices sent nothing but those and their status."""
    assemblers, updates = defaultdict(lambda: Assembler(max_transfer_bytes(bundle))), []
    for message in capture.messages:
        _, _, side, *_, kind = message.topic.split("/")
        if side == "aggregator":
            continue
        if kind == "status":
            fields = {
                "format_version",
                "presence",
                "fingerprint",
                "tunes",
                "holds",
                "wants_prompts",
            }
            assert set(json.loads(message.payload)) == fields
            continue
        assert kind == "update"
        if content := assemblers[message.topic].add(message.payload):
            update = Update.decode(content, message.topic, bundle)
            assert set(update.tensors) == set(tensors)
            assert set(update.header.model_dump()) == {
                *("format_version", "kind", "fingerprint", "run", "round"),
                *("tuned_from", "sender", "samples"),
            }
            assert len(content) - sum(tensor.nbytes for tensor in update.tensors.values()) < 1000
            updates.append(update)
    return updates
