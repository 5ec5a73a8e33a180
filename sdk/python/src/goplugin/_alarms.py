"""Calls functions at their deadlines, from one thread."""

import math
import threading
import time
from collections.abc import Callable

from goplugin._threads import pool

# A lock cannot wait for as long as a deadline can be away.
_LONGEST_WAIT = 3600

Alarm = Callable[[], object]


class Alarms:
    """Nearly every alarm is cleared before it is due, so setting one seldom wakes the thread."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._times: dict[Alarm, float] = {}
        # This is when the thread next looks at the alarms. It is infinite if there is no thread.
        self._due = math.inf

    def set(self, alarm: Alarm, when: float) -> None:
        """Calls a function, which must not block, once time.monotonic has reached a value."""
        with self._changed:
            self._times[alarm] = when
            if when < self._due:
                if self._due == math.inf:
                    pool.start(self._run)
                self._due = when
                self._changed.notify()

    def clear(self, alarm: Alarm) -> None:
        """Drops an alarm, which may be ringing at this moment."""
        self._times.pop(alarm, None)

    def _run(self) -> None:
        pending = True
        while pending:
            with self._changed:
                while (left := self._due - time.monotonic()) > 0:
                    self._changed.wait(min(left, _LONGEST_WAIT))
                now, times = time.monotonic(), self._times.copy()
                ringing = [alarm for alarm, when in times.items() if when <= now]
                for alarm in ringing:
                    self.clear(alarm)
                self._due = min((when for when in times.values() if when > now), default=math.inf)
                pending = self._due != math.inf
            for alarm in ringing:
                alarm()


alarms = Alarms()
