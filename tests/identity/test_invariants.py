"""What holds after any order of tracks, revisions, corrections, erasures, swaps and restarts."""

import itertools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fedprompt.core.errors import FedPromptError
from fedprompt.core.workers import Worker
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.identity.matching.sightings import FORGIVEN
from fedprompt.identity.people import corrections, doubts
from fedprompt.protocol.tracks import Revision
from tests.support.insides import database_of, update
from tests.support.scenes import PEOPLE
from tests.support.tiny import loud_prompts
from tests.support.user_labels import labels_of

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
CORRECTION = st.one_of(
    st.tuples(st.just("merge"), ANY, ANY),
    st.tuples(st.just("split"), ANY, ANY),
    st.tuples(st.just("answer"), st.booleans()),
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
        update(self.gallery, self.pick(position), crops=self.gallery.crop_embedder([PEOPLE[look]]))

    def extend(self, position, seconds):
        camera, start, end = self.spans[seen := self.pick(position)]
        self.spans[seen] = camera, start, end + seconds
        update(self.gallery, seen, end=end + seconds)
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
        for person in self.gallery.people():
            free = [seen for seen in self.own(person) if not self.is_fixed(seen)]
            together_s = self.seconds_together(itertools.combinations(free, 2))
            assert together_s <= FORGIVEN * self.seconds(*self.own(person))

    def is_fixed(self, seen):
        return database_of(self.gallery).sightings([seen.key])[seen.key].is_confirmed

    def restart(self):
        self.gallery = Gallery(self.embedder, self.path)
        database_of(self.gallery).run("PRAGMA synchronous = OFF")

    def swap(self):
        self.embedder.load_prompts(next(self.prompts))
        (worker := Worker("reindexing")).stopping.set()  # so that it never rests
        while self.gallery.is_behind:
            self.gallery._reembedder.step(worker)

    def person(self, seen):
        return self.gallery.person_of(seen)

    def overlap(self, first, second):
        (camera, start, end), (other, its_start, its_end) = self.spans[first], self.spans[second]
        return camera == other and start <= its_end and its_start <= end

    def seconds(self, *sightings):
        return sum(self.spans[seen][2] - self.spans[seen][1] for seen in sightings)

    def seconds_together(self, pairs):
        spans = [(self.spans[a], self.spans[b]) for a, b in pairs if self.overlap(a, b)]
        return sum(min(a[2], b[2]) - max(a[1], b[1]) + 0.1 for a, b in spans)

    def own(self, person):
        return [seen for seen in self.spans if self.person(seen) == person]

    def check(self):
        people = {seen: self.person(seen) for seen in self.spans}
        assert {seen for seen in people if people[seen] is None} == self.forgotten
        assert not any(map(self.gallery.person, self.forgotten_numbers))
        for first, second in self.apart:
            assert people[first] is None or people[first] != people[second]
        for seen, name in self.names.items():
            assert people[seen] is None or people[seen].name == name
        for seen in people if not self.forgotten else ():
            assert self.gallery.person(seen.person.number) in self.gallery.people()


class CorrectedStory(Story):
    """The same with a user, whose last word on each two sightings must hold."""

    def __init__(self, *arguments):
        self.is_same = {}  # by pair of keys
        self.heard = {}  # each sighting's person, as events alone tell it
        super().__init__(*arguments)

    def restart(self):
        super().restart()
        self.listening = self.gallery.service.listening(self.hear)
        self.listening.__enter__()

    def hear(self, answer):
        if isinstance(answer, Revision):
            self.heard[answer.key] = answer.person.number

    def say(self, is_same, firsts, seconds):
        pairs = map(frozenset, itertools.product(firsts, seconds))
        self.is_same |= {pair: is_same for pair in pairs if len(pair) == 2}

    def keys(self, person):
        return [seen.key for seen in self.gallery.show(person.number).sightings]

    def merge(self, *positions):
        first, second = (self.person(self.pick(position)) for position in positions)
        if not (first and second) or first == second:
            return
        pairs = list(itertools.product(self.own(first), self.own(second)))
        shorter_s = min(self.seconds(*self.own(one)) for one in (first, second))
        were_together = self.seconds_together(pairs) > FORGIVEN * shorter_s or any(
            {(a, b), (b, a)} & {*self.apart} for a, b in pairs
        )
        if were_together or (first.name and second.name):
            with pytest.raises(FedPromptError):
                self.gallery.merge(first.number, second.number)
        else:
            keys = self.keys(self.gallery.merge(first.number, second.number))
            self.say(True, keys, keys)

    def split(self, position, count):
        own = self.own(person) if (person := self.person(self.pick(position))) else []
        if len(own) > 1:
            part = own[1 + count % (len(own) - 1) :]
            keys = self.keys(self.gallery.split(person.number, part))
            self.say(True, keys, keys)
            self.say(False, keys, self.keys(person))
            self.names = {seen: name for seen, name in self.names.items() if seen not in part}

    def answer(self, is_same):
        for doubt in doubts.most_doubtful(database_of(self.gallery), 1):
            sides = [[seen.key for seen in own.sightings] for own in (doubt.first, doubt.second)]
            said = [self.is_same.get(frozenset(pair)) for pair in itertools.product(*sides)]
            assert None in said and False not in said  # or it has been asked before
            corrections.answer(database_of(self.gallery), doubt.number, is_same)
            self.say(is_same, *sides)

    def extend(self, position, seconds):
        before = {seen: self.person(seen) for seen in self.spans}
        super().extend(position, seconds)
        own = [seen for seen in before if before[seen] and before[seen] != self.person(seen)]
        for seen in own:  # it has proved to be beside another of its person's
            assert any(self.overlap(seen, one) for one in before if one != seen)
            self.is_same = {p: s for p, s in self.is_same.items() if not (s and seen.key in p)}

    def settle(self):
        super().settle()
        for seen in self.spans:
            if person := self.person(seen):
                assert self.heard.get(seen.key, seen.person.number) == person.number

    def check(self):
        super().check()
        database = database_of(self.gallery)
        people = {seen.key: seen.person.number for seen in database.where("TRUE")}
        for pair, is_same in self.is_same.items():
            if pair <= people.keys():
                assert (len({people[key] for key in pair}) == 1) == is_same
        labels = labels_of(database)
        for first, second in labels.different:
            assert not {people[key] for key in first} & {people[key] for key in second}
        kept = database.kept(people)
        for pair in (pair for pair, is_same in self.is_same.items() if is_same):
            assert pair & kept.keys() <= labels.confirmed.keys()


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


@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    tracks=st.lists(TRACK, min_size=4, max_size=8),
    steps=st.lists(st.tuples(CORRECTION, STEP), min_size=4, max_size=10),
)
def test_corrections_last_and_are_heard(swaps, tmp_path_factory, tracks, steps):
    story = CorrectedStory(swaps[0], tmp_path_factory.mktemp("story") / "gallery", swaps[1])
    for name, *arguments in [*tracks, *itertools.chain(*steps), ("settle",)]:
        getattr(story, name)(*arguments)
        story.check()
