import contextvars
import threading

from goplugin import _threads


def test_a_job_waits_when_the_system_has_no_thread_to_give(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    pool, release = _threads.Pool(), threading.Event()
    first = pool.submit(release.wait)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    second = pool.submit(lambda: "ran")
    release.set()
    assert (first.result(60), second.result(60)) == (True, "ran")


def test_threads_that_have_left_are_replaced(monkeypatch):
    monkeypatch.setattr(_threads, "_IDLE_SECONDS", 0.001)
    pool = _threads.Pool()
    for _ in range(20):
        barrier = threading.Barrier(8, timeout=60)
        assert sorted(job.result() for job in [pool.submit(barrier.wait) for _ in range(8)]) == list(range(8))


def test_a_job_does_not_see_the_variables_of_the_one_before():
    pool, variable = _threads.Pool(), contextvars.ContextVar("variable", default="unset")
    for _ in range(20):
        pool.submit(variable.set, "leaked").result()
        assert pool.submit(variable.get).result() == "unset"
