"""A thread that runs jobs in order.

ThreadPoolExecutor will not do: it refuses jobs once the main thread has ended, while others still commit.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from queue import SimpleQueue

logger = logging.getLogger("cassorm.store")


class Worker:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread = threading.Thread(
            target=_work, args=(self._jobs,), name="cassorm-embedded", daemon=True
        )
        self._thread.start()

    def add(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)

    def stop(self) -> None:
        """Finish the jobs that are waiting, and end the thread."""
        self._jobs.put(None)
        if self._thread is not threading.current_thread():
            self._thread.join()

    def __del__(self) -> None:
        self._jobs.put(None)


def _work(jobs: SimpleQueue[Callable[[], None] | None]) -> None:
    while job := jobs.get():
        try:
            job()
        except Exception:
            logger.exception("A callback of the embedded store failed.")
        del job  # an idle thread must not keep its store alive
