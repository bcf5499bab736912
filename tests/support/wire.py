"""Checks on a capture of every topic."""

import json
from collections import defaultdict

from fedprompt.formats.prompts import Update, max_transfer_bytes
from fedprompt.protocol.mqtt.chunks import Assembler, Chunk


def updates_in(capture, bundle, tensors=("prompts", "bias", "centre", "variation")):
    """Return the updates, after checking that devices sent nothing but those and their status."""
    assemblers, updates = defaultdict(Assembler), []
    for message in capture.messages:
        _, _, side, *_, kind = message.topic.split("/")
        if side == "aggregator":
            continue
        if kind == "status":
            fields = {
                *("format_version", "presence", "instance", "fingerprint", "tunes", "holds"),
                *("serves", "check", "epsilon", "problem", "health", "offer", "request"),
                *("masks", "heard", "vote", "gain", "version", "engine"),
            }
            assert set(json.loads(message.payload)) == fields
            continue
        assert kind == "update"
        chunk = Chunk.read(message.payload, max_transfer_bytes(bundle))
        if content := assemblers[message.topic].add(chunk):
            update = Update.decode(content, message.topic, bundle)
            assert set(update.tensors) == set(tensors)
            assert set(update.header.model_dump()) == {
                *("format_version", "kind", "fingerprint", "run", "round"),
                *("tuned_from", "sender", "samples", "loss"),
            }
            assert len(content) - sum(tensor.nbytes for tensor in update.tensors.values()) < 1000
            updates.append(update)
    return updates
