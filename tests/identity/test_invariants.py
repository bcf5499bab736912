"""What holds after any order of tracks, revisions, enrolments, erasures, swaps and restarts."""

import itertools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fedprompt.core.workers import Worker
from fedprompt.edge_runtime import Embedder, Gallery
from tests.support.scenes import PEOPLE
from tests.support.tiny import loud_prompts

LOOK = st.integers(0, 2)  # so few that many merges tempt
ANY = st.integers(0, 99)
TRACK = st.tuples(st.just("see"), LOOK, st.sampled_from("ab"), st.integers(0, 40), st.booleans())
STEP = st.one_of(
    TRACK,
    st.tuples(st.just("improve"), ANY, LOOK),
    st.tuples(st.just("extend"), ANY, st.integers(1, 20)),
    st.tuples(st.just("enrol"), ANY, LOOK),
    st.tuples(st.just("forget"), ANY),
    st.tuples(st.sampled_from(["settle", "settle", "restart", "swap"])),
)


class Story:
    """A gallery, and beside it what must be true of it."""

    def __init__(self, embedder, path, prompts):
        self.embedder = embedder
        self.path = path
        self.prompts = itertools.cycle(prompts)
        self.spans = {}
        self.apart = []
        self.names = {}
        self.forgotten = set()
        self.forgotten_numbers = set()
        self.restart()

    def pick(self, position):
        return list(self.spans)[position % len(self.spans)]

    def see(self, look, camera, start, is_beside_the_last):
        beside = list(self.spans)[-1:] if is_beside_the_last else []
        seen = self.gallery.identify(PEOPLE[look], camera, beside, start=start, end=start + 4)
        self.spans[seen] = camera, start, start + 4
        self.apart += [(seen, other) for other in beside]

    def improve(self, position, look):
        self.gallery.improve(self.pick(position), self.gallery.embed([PEOPLE[look]]))

    def extend(self, position, seconds):
        camera, start, end = self.spans[seen := self.pick(position)]
        self.spans[seen] = camera, start, end + seconds
        self.gallery.extend({seen.key: end + seconds})
        # Of two that a user vouched for, one must go if they prove to be together.
        for name in set(self.names.values()):
            own = [one for one in self.names if self.names[one] == name]
            if seen in own and any(self.overlap(seen, other) for other in own if other != seen):
                self.names = {one: self.names[one] for one in self.names if one not in own}

    def enrol(self, position, look):
        person = self.gallery.person_of(seen := self.pick(position))
        if person and not person.name:
            self.gallery.enrol(name := f"n{person.number}", PEOPLE[look], person=person.number)
            self.names |= {s: name for s in self.spans if self.person(s) == self.person(seen)}

    def forget(self, position):
        if person := self.gallery.person_of(self.pick(position)):
            self.forgotten |= {seen for seen in self.spans if self.person(seen) == person}
            self.forgotten_numbers.add(person.number)
            self.gallery.forget(person.number)

    def settle(self):
        self.gallery.settle()

    def restart(self):
        self.gallery = Gallery(self.embedder, self.path)
        self.gallery._database.run("PRAGMA synchronous = OFF")

    def swap(self):
        self.embedder.load_prompts(next(self.prompts))
        (worker := Worker("reindexing")).stopping.set()  # so that it never rests
        while self.gallery.is_behind:
            self.gallery._reindexer.step(worker)

    def person(self, seen):
        return self.gallery.person_of(seen)

    def overlap(self, first, second):
        (camera, start, end), (other, its_start, its_end) = self.spans[first], self.spans[second]
        return camera == other and start <= its_end and its_start <= end

    def check(self):
        people = {seen: self.person(seen) for seen in self.spans}
        assert {seen for seen in people if people[seen] is None} == self.forgotten
        assert not any(map(self.gallery.person, self.forgotten_numbers))
        together = [pair for pair in itertools.combinations(people, 2) if self.overlap(*pair)]
        for first, second in together + self.apart:
            assert people[first] is None or people[first] != people[second]
        for seen, name in self.names.items():
            assert people[seen] is None or people[seen].name == name
        for seen in people if not self.forgotten else ():
            assert self.gallery.person(seen.person.number) in self.gallery.people()


@pytest.fixture(scope="module")
def swaps(bundle):
    return Embedder(bundle, engine="cpu", threads=1), [loud_prompts(bundle, 1), None]


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    tracks=st.lists(TRACK, min_size=3, max_size=8), steps=st.lists(STEP, min_size=8, max_size=20)
)
def test_together_is_never_one_person_and_nothing_forgotten_returns(
    swaps, tmp_path_factory, tracks, steps
):
    story = Story(swaps[0], tmp_path_factory.mktemp("story") / "gallery", swaps[1])
    for name, *arguments in [*tracks, *steps, ("settle",)]:
        getattr(story, name)(*arguments)
        story.check()
