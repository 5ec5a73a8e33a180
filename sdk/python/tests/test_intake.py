import threading

from goplugin import _intake

PATIENCE = 60


def test_a_call_starts_when_the_one_before_has_reached_its_handler(monkeypatch):
    monkeypatch.setattr(_intake, "_PATIENCE_SECONDS", 2 * PATIENCE)
    intake, order, submitted, together = _intake.Intake(), [], threading.Event(), threading.Barrier(101)

    def call(number):
        submitted.wait(PATIENCE)
        order.append(number)
        intake.entered()
        together.wait(PATIENCE)

    for number in range(100):
        intake.submit(call, number)
    submitted.set()
    together.wait(PATIENCE)
    assert order == list(range(100))


def test_a_call_that_ends_before_its_handler_lets_the_next_start(monkeypatch):
    monkeypatch.setattr(_intake, "_PATIENCE_SECONDS", 2 * PATIENCE)
    intake, ran = _intake.Intake(), threading.Event()
    intake.submit(lambda: None)
    intake.submit(ran.set)
    assert ran.wait(PATIENCE)


def test_calls_whose_requests_never_come_do_not_hold_up_others():
    intake = _intake.Intake()
    for _ in range(2):  # The second round needs a new watcher.
        together = threading.Barrier(11)
        for _ in range(10):
            intake.submit(together.wait, PATIENCE)
        together.wait(PATIENCE)
        assert not together.broken
