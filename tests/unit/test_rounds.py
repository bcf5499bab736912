from hypothesis import given, settings
from hypothesis import strategies as st

from fedprompt.broker.rounds.round import Round, Rules


def opened(*devices, **rules):
    state = Round(rules=Rules(deadline_s=60, **rules))
    for device in devices:
        state = state.arrive(device)
    return state.invite(now=0)


def test_a_round_opens_once_enough_devices_are_here():
    state = opened("a", min_clients=2)
    assert not state.is_open
    assert state.waiting_for(0) == "Round 1: waiting for devices with data, 1 of 2 here: a"
    assert state.arrive("b").invite(0).invited == {"a", "b"}


def test_it_closes_when_all_who_were_invited_have_answered():
    state = opened("a", "b").answer("a").answer("a").arrive("late").invite(1).answer("b")
    assert not state.can_close(1)
    assert state.waiting_for(1) == "Round 1: waiting for late"
    assert state.answer("late").can_close(1)


def test_a_silent_device_is_awaited_until_the_deadline_and_not_in_the_next_round():
    state = opened("a", "b").lose("b").answer("a")
    assert state.waiting_for(1) == "Round 1: waiting for b (offline)"
    assert (state.can_close(59), state.can_close(60)) == (False, True)
    assert state.following().invite(60).invited == {"a"}


def test_a_device_that_left_or_was_refused_is_not_awaited():
    assert opened("a", "b", "c").answer("a").leave("b").refuse("c").can_close(1)


def test_too_few_updates_keep_it_open_past_the_deadline():
    state = opened("a", "b", "c", min_clients=2).answer("a")
    assert not state.can_close(999)
    assert "b, c; the deadline has passed, but only 1 of 2" in state.waiting_for(999)
    assert state.answer("c").can_close(999)


def test_the_clock_stands_still_while_a_round_is_deserted():
    state = opened("a").leave("a").invite(now=900).arrive("b").arrive("c").invite(900)
    state = state.answer("b")
    assert (state.can_close(959), state.can_close(960)) == (False, True)


def test_no_round_opens_after_the_last():
    state = opened("a", rounds=1).answer("a").following().invite(1)
    assert state.run_is_over
    assert not state.is_open


def test_a_sample_is_drawn_by_lot_and_a_free_place_is_filled():
    state = opened(*"abcdef", sample=2)
    assert state.invited == opened(*"fedcba", sample=2).invited
    first, second = state.invited
    assert state.arrive("g").invite(1).invited == {first, second}
    refilled = state.leave(first).refuse(second).invite(1)
    assert len(refilled.awaited - state.invited) == 2


def test_a_sample_that_falls_short_at_the_deadline_takes_everyone():
    state = opened(*"abcd", sample=2, min_clients=2)
    assert (len(state.invite(59).invited), len(state.invite(60).invited)) == (2, 4)


EVENTS = st.tuples(
    st.sampled_from(["arrive", "lose", "leave", "answer", "refuse", "pardon"]),
    st.sampled_from("abcd"),
    st.integers(0, 40),
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(EVENTS, max_size=40), st.integers(1, 3))
def test_any_schedule_keeps_the_rules_and_can_be_completed(events, needed):
    state, now = Round(rules=Rules(min_clients=needed, deadline_s=60)), 0
    for move, device, seconds in events:
        now += seconds
        state = getattr(state, move)(device)
        assert getattr(state, move)(device) == state  # delivery may repeat
        if state.can_close(now):
            assert len(state.answered) >= needed
            state = state.following()
        state = state.invite(now)
    for device in "abcd":
        state = state.arrive(device).invite(now)
    for device in state.awaited | state.refused:
        state = state.answer(device)
    assert state.can_close(now)
