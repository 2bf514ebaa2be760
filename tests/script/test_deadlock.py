import pytest

from mxtrain.script.deadlock import DeadlockDetector, RankStatus
from mxtrain.script.status_dir import SyncCounts
from mxtrain.supervisor.outcome import COMPLETED, Outcome

STOPPED = Outcome("interrupted", "stopped")


def findings(ours, theirs, ended=None):
    """The detector's result immediately, and after the counts have been unchanged for long."""
    now = [0.0]
    detector = DeadlockDetector(timeout=30, clock=lambda: now[0])
    detector.record(RankStatus(0, "a", ours, ended))
    detector.record(RankStatus(1, "b", theirs, None))
    first = detector.find_in_kvstore()
    now[0] = 31
    return first, detector.find_in_kvstore()


@pytest.mark.parametrize(
    ("theirs", "words"),
    [
        (SyncCounts(2, 4, 9), "to join"),
        (SyncCounts(1, 5, 9), "at a barrier"),
        (SyncCounts(1, 4, 10), "step 10"),
    ],
)
def test_a_host_that_goes_beyond_a_finished_one_ends_the_job_at_once(theirs, words):
    assert words in findings(SyncCounts(1, 4, 9), theirs, COMPLETED)[0].message


@pytest.mark.parametrize(
    ("ours", "theirs", "ended"),
    [
        (SyncCounts(1, 4, 9), SyncCounts(1, 4, 9), COMPLETED),
        (SyncCounts(1, 4, 9), SyncCounts(1, 4, 9), STOPPED),
        (SyncCounts(1, 4, 9), SyncCounts(1, 4, 10), None),
        (SyncCounts(1, 5, 9, waiting=1), SyncCounts(1, 4, 9), None),
    ],
)
def test_a_slow_host_is_no_deadlock(ours, theirs, ended):
    assert findings(ours, theirs, ended) == (None, None)


def test_a_barrier_against_a_step_is_one_once_it_lasts():
    first, later = findings(SyncCounts(1, 5, 9, waiting=1), SyncCounts(1, 4, 10))
    assert first is None
    assert later.message.startswith("a: uneven batch counts")


def test_a_host_that_missed_the_stop_by_a_step_is_not_awaited_for_ever():
    assert findings(SyncCounts(1, 4, 9), SyncCounts(1, 4, 10), STOPPED) == (None, STOPPED)


@pytest.mark.parametrize(
    ("theirs", "is_stuck"),
    [
        ({"collectives": 6, "in_collective": 1}, True),
        ({"collectives": 5, "awaited": 1}, True),
        ({"collectives": 5, "in_collective": 1}, False),  # it is slow in one that both made
        ({"collectives": 6}, False),  # a small broadcast returns with no receiver
        ({"collectives": 5, "awaited": 3}, False),
        ({"collectives": 5}, False),
    ],
)
def test_an_mpi_rank_is_stuck_only_in_a_call_that_needs_one_that_has_left(theirs, is_stuck):
    now = [0.0]
    detector = DeadlockDetector(timeout=30, clock=lambda: now[0])
    detector.record(RankStatus(0, "a", SyncCounts(in_mpi=1, left_mpi=1, collectives=5), None))
    detector.record(RankStatus(1, "b", SyncCounts(in_mpi=1, **theirs), None))
    assert detector.find_in_mpi() == {}
    now[0] = 2
    assert list(detector.find_in_mpi()) == [1] * is_stuck
