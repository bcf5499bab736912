import os

import pytest

from fedprompt.broker.limits import Limits
from fedprompt.broker.rounds.coordinator import Policy
from fedprompt.broker.rounds.round import Rules
from tests.secure.stage import SecureRehearsal


@pytest.fixture
def rehearse(bundle, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)

    def begin(devices, *, bundle=bundle, secure=True, own=None, limits=None, **rules):
        rules = Rules(**{"min_clients": devices, "deadline_s": 20} | rules)
        policy = Policy(rules=rules, limits=Limits(**limits or {}), secure=secure)
        return SecureRehearsal(bundle, tmp_path_factory.mktemp("state"), policy, devices, own or {})

    return begin
