"""Drive the protocol on a real store, by hand."""

import time

from cassorm.protocol.client import Client
from cassorm.protocol.steps import Pause


class Program:
    """A client whose pauses take no time. `send` stands between it and the store."""

    def __init__(self, store):
        self.send, self._deferred, self.paused = store.execute, [], 0.0
        self.client = Client(self._deferred.append, monotonic=lambda: time.monotonic() + self.paused)

    def run(self, steps):
        replies = None
        while True:
            try:
                step = steps.send(replies)
            except StopIteration as finished:
                return finished.value
            if isinstance(step, Pause):
                self.paused += 10 * step.seconds
            replies = None if isinstance(step, Pause) else self.send(step)

    def catch_up(self):
        while self._deferred:
            self.run(self._deferred.pop(0))
