"""A site with two devices, stopped while each side has something left to tell the other.

`door` has filmed while the site was down. `yard` has missed a name and an erasure.
"""

import hashlib
import io
import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from PIL import Image

from fedprompt.edge_runtime.app import DeviceApp
from fedprompt.formats.bundle import Bundle
from fedprompt.identity.service import back_up
from fedprompt.protocol.mqtt.chunks import Chunk
from fedprompt.site.calls import TO_DEVICE, TO_SITE
from fedprompt.web.operators import Operators
from tests.released.readings import PASSWORD, answers_from, settings_in
from tests.sites.conftest import Shop
from tests.support.brokers import Capture
from tests.support.scenes import PEOPLE, Walk, film
from tests.support.waiting import wait_until

# Each is one person's walk over the gate. The last is filmed while the site is down.
_FILMS = {"yard-0": [0], "yard-30": [1], "door-60": [2, 3], "door-90": [4]}
_VIEWS = ("people", "directory", "links", "map", "audit", "report", "report?format=csv")


def freeze_shop(out, reid, broker):
    out.mkdir()
    for name in ("site.toml", "member.toml"):
        shutil.copy(Path(__file__).with_name(name), out)
    for name, people in _FILMS.items():
        walks = (Walk(one, 1 + 50 * turn) for turn, one in enumerate(people))
        film(out / f"{name}.mkv", *walks, codec="libx264")

    shop = Shop(out, broker, Bundle.open(reid / "bundle"))
    with Capture(broker.address) as capture, closing(shop):
        shop.open(retention="9999w", timezone="Europe/Berlin", visit_gap="20min")
        shop.run("yard", at=0)
        shop.run("yard", at=30)
        expected = _work_at_the_console(shop)
        (out / "report.json").write_bytes(shop.api.get("/v1/report").content)
        paths = [f"/v1/{view}" for view in _VIEWS]
        paths += [f"/v1/people/{own.number}/profile" for own, *_ in shop.service.people()]
        shop.service.note_output("backup", str(out / "backup.sqlite"))
        expected["answers"] = answers_from(shop.api, paths)
    _keep_one_of_each_call(out / "calls.jsonl", capture.messages)
    with DeviceApp(shop.config("door", at=90)) as door:
        while not door.pipeline.has_ended:  # as `run` would fail, for want of the site
            door.pipeline.step()
        door.pipeline.close()
        expected["heat"] = door._heat.of("cam", 0, 2**32).seconds

    for name, role in (("ana", "admin"), ("bo", "viewer")):
        Operators(out / "shop").add(name, PASSWORD, role)
    for gallery in out.glob("*/gallery.sqlite"):
        _make_outputs_relative(gallery, out)
    back_up(out / "shop/gallery.sqlite", out / "backup.sqlite")
    for used in (*out.glob("yard-*"), *out.glob("door-60.*")):
        used.unlink()
    expected["settings"] = settings_in(out)
    (out / "expected.json").write_text(json.dumps(expected) + "\n")


def _work_at_the_console(shop):
    """Make every call that the protocol has, and return what no route shows."""
    api, service = shop.api, shop.service
    gone, named = (int(own["sighting"]) for own in shop.events("yard", "identified"))
    if (person := service.person_of(named)) == service.person_of(gone):
        service.split(person.number, [named])
    Image.fromarray(PEOPLE[5]).reduce(2).save(picture := io.BytesIO(), "PNG")
    posted = {"content": picture.getvalue(), "headers": {"content-type": "image/png"}}

    with shop.staying("door", at=60) as door:
        api.post("/v1/search", **posted).raise_for_status()
        api.post("/v1/people?name=Cy", **posted).raise_for_status()
        door.member.uplink.site.elsewhere([own.number for own, *_ in service.people()])
        door.member.uplink.site.prompts(service.matching().prompts)
        ours = int(shop.events("door", "identified")[0]["sighting"])
        crop = api.get(f"/v1/sightings/{ours}/crops/0").raise_for_status().content
        for key in (gone, ours):  # so that forgetting takes one sighting
            if len(service.profile((person := service.person_of(key)).number).sightings) > 1:
                service.split(person.number, [key])
        api.patch(f"/v1/people/{service.person_of(named).number}", json={"name": "Anastasia"})
        forgotten = service.person_of(gone)
        api.post(f"/v1/people/{forgotten.number}/forget").raise_for_status()
        service.review(settles=True)
        wait_until(lambda: [own.awaited_erasures for own in service.devices()] == [0, 1])
    return {
        "forgotten": {"sighting": gone, "fleet_id": forgotten.fleet_id},
        "named": named,
        "crop": {"sighting": ours, "sha256": hashlib.sha256(crop).hexdigest()},
    }


def _keep_one_of_each_call(path, messages):
    """Of a method's calls, it keeps the one with the longest request, and the longest reply."""
    bodies = {
        tuple(own.topic.split("/")[4:]): bytes(Chunk.read(own.payload, 2**20).data).decode()
        for own in messages
        if own.topic.split("/")[-2] in ("request", "reply")
    }
    calls = {}
    for (way, device, kind, name), request in bodies.items():
        back = "down" if way == "up" else "up"
        if kind == "request" and (reply := bodies.get((back, device, "reply", name))):
            call = {"to": "site" if way == "up" else "device", "request": request, "reply": reply}
            calls.setdefault(json.loads(request)["method"], []).append(call)
    # An enrolment is embedded only on a move to new prompts, and a camera checked if one is named.
    missing = {*TO_SITE.methods, *TO_DEVICE.methods} - {*calls, "embed", "checked_camera"}
    assert not missing, f"Make these calls: {missing}"
    longest = (
        json.dumps(max(own, key=lambda call: len(call[part]))) + "\n"
        for own in calls.values()
        for part in ("request", "reply")
    )
    path.write_text("".join(dict.fromkeys(longest)))


def _make_outputs_relative(gallery, folder):
    """A gallery lists the files that erasures must reach by their whole paths."""
    with closing(sqlite3.connect(gallery, isolation_level=None)) as file:
        query = "UPDATE outputs SET place = CAST(replace(place, ?, '') AS BLOB)"
        file.execute(query, [f"{folder}{os.sep}"])
        file.execute("VACUUM")
