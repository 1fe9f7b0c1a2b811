"""Brief jobs that the calling thread shares with standing helpers."""

import threading

import pytest

from hterf._scoring.threads import LEAST_WORK, map_threads, standing_helpers

BRIEF = 4 * LEAST_WORK


def test_both_threads_work_and_results_keep_their_order():
    meeting, n_before = threading.Barrier(2, timeout=60), threading.active_count()

    def job(number):
        if number in (0, 8):
            meeting.wait()
        return number

    with standing_helpers(2):
        assert list(map_threads(job, range(9), 2, BRIEF)) == list(range(9))
    assert threading.active_count() == n_before


@pytest.mark.parametrize("failing", [0, 8])
def test_an_error_in_either_thread_reaches_the_caller(failing):
    with standing_helpers(2), pytest.raises(ZeroDivisionError):
        list(map_threads(lambda number: 1 / (number - failing), range(9), 2, BRIEF))
