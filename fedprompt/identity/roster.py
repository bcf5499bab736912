"""A site's devices as its file knows them, also while the site is stopped."""

from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from fedprompt.core.errors import FedPromptError
from fedprompt.identity.store import members
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.members import Member
from fedprompt.protocol.sync import DeviceStatus

_STATUS = TypeAdapter(DeviceStatus)


@dataclass(frozen=True)
class DeviceState:
    """One device of a site."""

    name: str
    connected: bool
    last_heard: float | None  # in seconds since 1970
    version: str | None
    engine: str | None
    problem: str | None
    awaited_erasures: int  # those that it has yet to confirm


def encoded_status(status: DeviceStatus) -> str:
    """Leave out what changes from one report to the next."""
    still = {"connected": False, "fps": 0.0, "dropped": 0, "finds_nobody": False}
    cameras = [own.model_copy(update=still) for own in status.cameras]
    lasting = replace(
        status, cameras=cameras, shapes={}, problems=[], warnings=[], ready_for=None, replayed=None
    )
    return _STATUS.dump_json(lasting).decode()


def status_of(member: Member) -> DeviceStatus | None:
    with suppress(ValueError):
        return _STATUS.validate_json(member.status)
    return None


def state_of(member: Member, last_erasure: int) -> DeviceState:
    status = status_of(member)
    return DeviceState(
        name=member.name,
        connected=False,
        last_heard=member.heard_at or None,
        version=status.version if status else None,
        engine=status.engine if status else None,
        problem=None,
        awaited_erasures=last_erasure - member.erased_through,
    )


def stored_states(database: Database) -> list[DeviceState]:
    last_erasure = members.last_erasure(database)
    return [state_of(member, last_erasure) for member in members.everyone(database)]


def out_of_reach(database: Database, states: list[DeviceState]) -> dict[str, float]:
    """Say when each device was last heard that is away, and may have tracks to send."""
    heard = sorted(states, key=lambda own: (own.connected, own.last_heard or 0))
    newest = {own.name: own for own in heard}  # of a box and the one that replaced it
    statuses = {
        own.name: status_of(own)
        for own in sorted(members.everyone(database), key=lambda own: own.heard_at)
    }
    return {
        name: own.last_heard
        for name, own in sorted(newest.items())
        if own.last_heard and not own.connected and _was_filming(statuses.get(name))
    }


def _was_filming(status: DeviceStatus | None) -> bool:
    return status is None or not all(camera.ended for camera in status.cameras)


def retire(database: Database, name: str, states: list[DeviceState]) -> None:
    """Stop waiting for a device that is gone. A box that has taken over its id stays."""
    namesakes = [own for own in members.everyone(database) if own.name == name]
    if not namesakes:
        raise FedPromptError(f"The site has no device {name[:80]!r}. List them to see their ids.")
    if any(own.connected and own.name == name for own in states):
        namesakes.remove(max(namesakes, key=lambda own: own.heard_at))
    if not namesakes:
        raise FedPromptError(f"{name} is at the site now. Stop it before you retire it.")
    with database.transaction(is_urgent=True):
        for member in namesakes:
            members.retire(database, member)
