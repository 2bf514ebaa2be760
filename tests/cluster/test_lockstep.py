import pytest

from mxtrain.cluster.board import Tally
from mxtrain.cluster.outcome import COMPLETED, Outcome
from mxtrain.cluster.referee import Referee

STOPPED = Outcome("interrupted", "stopped")


def verdicts(ours, theirs, ended=None):
    """At once, and when the tallies have long been still."""
    now = [0.0]
    referee = Referee(0, hosts=2, clock=lambda: now[0], patience=30)
    referee.lockstep.hear("a", ours)
    referee.lockstep.hear("b", theirs)
    if ended:
        referee.hear("a", ended)
    first = referee.verdict()
    now[0] = 31
    return first, referee.verdict()


@pytest.mark.parametrize(
    ("theirs", "words"),
    [(Tally(2, 4, 9), "to join"), (Tally(1, 5, 9), "at a barrier"), (Tally(1, 4, 10), "step 10")],
)
def test_a_host_that_goes_beyond_a_finished_one_ends_the_job_at_once(theirs, words):
    assert words in verdicts(Tally(1, 4, 9), theirs, COMPLETED)[0].message


@pytest.mark.parametrize(
    ("ours", "theirs", "ended"),
    [
        (Tally(1, 4, 9), Tally(1, 4, 9), COMPLETED),
        (Tally(1, 4, 9), Tally(1, 4, 9), STOPPED),
        (Tally(1, 4, 9), Tally(1, 4, 10), None),
        (Tally(1, 5, 9, waiting=1), Tally(1, 4, 9), None),
    ],
)
def test_a_slow_host_is_no_deadlock(ours, theirs, ended):
    assert verdicts(ours, theirs, ended) == (None, None)


def test_a_barrier_against_a_step_is_one_once_it_lasts():
    first, later = verdicts(Tally(1, 5, 9, waiting=1), Tally(1, 4, 10))
    assert first is None
    assert later.message.startswith("a: uneven batch counts")


def test_a_host_that_missed_the_stop_by_a_step_is_not_awaited_for_ever():
    assert verdicts(Tally(1, 4, 9), Tally(1, 4, 10), STOPPED) == (None, STOPPED)
