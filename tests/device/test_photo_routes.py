"""Enrolling from a whole photo."""

import numpy as np
import pytest

from tests.console.sites import BOXES, detector_of, scene
from tests.device.test_people_routes import png
from tests.support.scenes import PEOPLE

PHOTO = png(np.asarray(scene(0, 1)))


def test_a_photo_of_several_needs_a_box_and_gives_a_new_person_unless_one_is_confirmed(
    device_app, tmp_path
):
    def enrol(route="/v1/people/photo", **given):
        return client.post(route, params=given, content=PHOTO)

    with device_app(detector=detector_of(tmp_path, 2)) as (app, client):
        visitor = app.gallery.identify(PEOPLE[1], "door").person
        for answer, words in (
            (enrol("/v1/people", name="Ana"), "not the shape of one person"),
            (enrol(name="Ana"), "found 2 people"),
            (enrol(name="Ana", box="0,0,1,1"), "not the shape of one person"),
            (enrol(name="Ana", box="0.5,0,0.4,nan"), "as shares"),
            (enrol(name="Ana", box="left"), "as shares"),
        ):
            assert (answer.status_code, words in answer.text) == (400, True), answer.text
        assert app.gallery.people() == [visitor]
        first, second = (",".join(map(str, box)) for box in BOXES[:2])
        assert enrol(name="Ana", box=first).json()["number"] != visitor.number
        assert enrol(name="Ben", box=second, person=visitor.number).json()["number"] == 1
        found = client.post("/v1/search/photo", content=PHOTO).json()["people"]
        assert sorted(own["match"]["person"]["name"] for own in found) == ["Ana", "Ben"]


@pytest.mark.parametrize(("people", "status"), [(0, 400), (1, 200)])
def test_a_photo_without_a_box_must_show_one_person(device_app, tmp_path, people, status):
    with device_app(detector=detector_of(tmp_path, people)) as (_, client):
        assert client.post("/v1/people/photo?name=Ana", content=PHOTO).status_code == status
