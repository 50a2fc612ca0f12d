import multiprocessing
import threading
import time

import pytest

from learnseg._parallel import thread_each, together


@pytest.mark.parametrize("n_jobs", [None, 1, 2, 7])
def test_results_come_in_order_even_from_nested_calls(n_jobs):
    def row(y):
        return thread_each(lambda x: x * y, range(5), n_jobs)

    assert thread_each(row, range(9), n_jobs) == [[x * y for x in range(5)] for y in range(9)]
    assert thread_each(row, [], n_jobs) == []


def meet():
    barrier = threading.Barrier(2, timeout=30)
    assert sorted(together(barrier.wait, barrier.wait, n_jobs=2)) == [0, 1]


def test_steps_run_at_the_same_time():
    meet()


@pytest.mark.parametrize("fails_in_caller", [True, False])
def test_an_error_is_raised_once_the_items_in_progress_have_ended(fails_in_caller):
    barrier, caller, ended = threading.Barrier(2, timeout=30), threading.get_ident(), []

    def step(item):
        barrier.wait()
        if (threading.get_ident() == caller) == fails_in_caller:
            raise KeyError(item)
        time.sleep(0.05)
        ended.append(item)

    with pytest.raises(KeyError):
        thread_each(step, range(2), 2)
    assert len(ended) == 1


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_helpers_of_its_own():
    meet()
    child = multiprocessing.get_context("fork").Process(target=meet)
    child.start()
    child.join()
    assert child.exitcode == 0
