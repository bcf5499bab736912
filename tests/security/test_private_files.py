"""What can identify people is its owner's alone."""

import os
import stat

import pytest

from fedprompt.core.files import atomic_file, exclusive_folder, open_private, write_atomically
from fedprompt.protocol.mqtt.address import Address
from tests.support.fleet import aggregator

NOBODY = 65534


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_file_is_private_from_its_first_byte_unless_it_is_public(tmp_path):
    with atomic_file(tmp_path / "vectors"):
        assert [mode(partial) for partial in tmp_path.iterdir()] == [0o600]
    write_atomically(tmp_path / "out" / "model", b"", is_public=True)
    modes = [mode(tmp_path / name) for name in ("vectors", "out", "out/model")]
    assert modes == [0o600, 0o755, 0o644]


@pytest.mark.parametrize(("before", "after"), [(0o644, 0o600), (0o666, 0o600), (0o640, 0o640)])
def test_an_earlier_file_is_closed_unless_a_group_alone_was_let_in(tmp_path, before, after):
    (path := tmp_path / "events").touch()
    path.chmod(before)
    with open(path, "a", opener=open_private):
        assert mode(path) == after


def test_a_pipe_keeps_its_rights(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    os.close(open_private(pipe, os.O_RDWR))
    assert mode(pipe) == 0o644


@pytest.mark.parametrize(("before", "after"), [(0o755, 0o700), (0o750, 0o750), (0o1777, 0o1777)])
def test_an_earlier_state_folder_is_closed_but_not_the_likes_of_tmp(tmp_path, before, after):
    tmp_path.chmod(before)
    with exclusive_folder(tmp_path):
        assert mode(tmp_path) == after


def test_the_aggregators_state_is_private(bundle, mosquitto, tmp_path):
    with aggregator(bundle, state := tmp_path / "state", Address.parse(mosquitto.url)):
        files = list(state.rglob("*.safetensors"))
    assert mode(state) == 0o700
    assert {mode(file) for file in files} == {0o600}


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_what_root_writes_in_a_services_state_belongs_to_the_service(tmp_path):
    for name, rights in {"state": 0o700, "open": 0o755}.items():
        (tmp_path / name / "rounds").mkdir(parents=True)
        (tmp_path / name).chmod(rights)
        os.chown(tmp_path / name, NOBODY, NOBODY)
        write_atomically(tmp_path / name / "rounds" / "1", b"")
    assert (tmp_path / "state/rounds/1").stat().st_uid == NOBODY
    assert (tmp_path / "open/rounds/1").stat().st_uid == 0
