"""Run ordinary blocking code against the simulator: it stops at each step, until it is given the replies."""

from __future__ import annotations

import contextlib
import linecache
import os
import queue
import random
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from unittest import mock

import sqlalchemy

import cassorm
from cassorm import Entity, Session, create_engine, sessionmaker
from cassorm.engine.database import Database
from cassorm.model import ids
from cassorm.model.state import state_of
from cassorm.protocol.steps import Steps
from cassorm.store.requests import Store
from cassorm.testing.simulator import Process

T = TypeVar("T")

_PATIENCE = 60.0
_LIBRARIES = tuple(module.__path__[0] + os.sep for module in (cassorm, sqlalchemy))
_PLUMBING = (contextlib.__file__, threading.__file__)
_CRASH: Any = object()
_MOST_SHOWN, _WIDEST = 3, 100


class _Crash(BaseException):
    """Unwinds the thread of a process that has died. Nothing that it does on the way reaches the store."""


class Strand(threading.Thread):
    """A transaction function in a process of its own. It and its caller never run at the same time."""

    def __init__(
        self,
        process: Process,
        function: Callable[[Session], Any],
        isolation_level: str | None,
        note: Callable[[str, str], None],
    ) -> None:
        super().__init__(name=process.name, daemon=True)
        self.process, self.function, self._note = process, function, note
        self.step: Any = None  # the wave or pause at which it stands
        self.done = False
        self.result: Any = None
        self.error: BaseException | None = None
        self.id_source = random.Random(process.name)
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._stopped = threading.Semaphore(0)

        engine: Any = create_engine("cassandra+embedded://")
        engine.dialect.database = _Database(engine.dialect.database, self)
        self._sessions = sessionmaker(engine, class_=_Session, isolation_level=isolation_level)
        self.session: Session | None = None
        self.commit_text: str | None = None
        self._doing: str | None = None
        self._under_way = self._announced = False
        self._read: set[tuple[str, str | None]] = set()

    def resume(self, replies: Any = None) -> None:
        """Let it run to its next step, or to its end."""
        if self.ident is None:
            self.start()
        else:
            self._replies.put(replies)
        if not self._stopped.acquire(timeout=_PATIENCE):
            raise TimeoutError(
                f"A transaction function ran for {_PATIENCE:g} s without using its session. They run one at "
                "a time, so none may wait for another, as on a lock."
            )

    def crash(self) -> None:
        self.process.alive = False
        if self.ident is not None and not self.done:
            self.resume(_CRASH)
        self.done = True

    def run(self) -> None:
        try:
            self.result = self._sessions.run(self._call)
        except _Crash:
            pass
        except BaseException as error:
            self.error = error
        finally:
            self.done = True
            self._stopped.release()

    def _call(self, session: Session) -> Any:
        self.session = session
        self._read.clear()
        return self.function(session)

    def announce(self, even_if_waiting: bool = False) -> None:
        """Something else is about to happen, so say what this one is in the middle of."""
        if self._doing and (self._under_way or even_if_waiting) and not self._announced:
            self._announced = True
            self._note(self.name, f"begins: {self._doing}")

    def drive(self, steps: Steps[T]) -> T:
        if threading.current_thread() is not self:
            raise RuntimeError("A simulated session works only in the call that was given it. Keep it there.")
        for entity in self.session or ():
            ids.spend_id(entity.id)  # ids repeat from run to run, so only this standing would not
        if self._doing is not None:  # as when an event listener loads something
            return self._drive(steps)
        self._doing = self.commit_text or _users_line()
        self._under_way = self._announced = False
        try:
            result = self._drive(steps)
        except Exception as error:
            self._report(f" -> {type(error).__name__}")
            raise
        else:
            self._report(self._newly_read())
            return result
        finally:
            self._doing = None

    def _drive(self, steps: Steps[T]) -> T:
        replies = None
        with contextlib.closing(steps):
            while True:
                try:
                    self.step = steps.send(replies)
                except StopIteration as finished:
                    result: T = finished.value
                    return result
                if not self.process.alive:
                    raise _Crash
                self._stopped.release()
                if (replies := self._replies.get()) is _CRASH:
                    raise _Crash
                self._under_way = True

    def _report(self, ending: str) -> None:
        if self._doing and self._under_way:
            self._note(self.name, f"{'ends: ' * self._announced}{self._doing}{ending}")

    def _newly_read(self) -> str:
        found = []
        for entity in self.session or ():
            state = state_of(entity)
            if state.row is not None and (state.key, state.row.version) not in self._read:
                self._read.add((state.key, state.row.version))
                found.append(entity)
        return f"\n-> {_listed(found)}" if found and not self.commit_text else ""


class _Database(Database):
    def __init__(self, replaced: Database, strand: Strand) -> None:
        super().__init__(replaced.options, replaced.store)
        self.client, self.strand = strand.process.client, strand

    def run(self, steps: Steps[T], store: Store | None = None) -> T:
        return self.strand.drive(steps)


class _Session(Session):
    def commit(self) -> None:
        assert isinstance(self._database, _Database)
        strand = self._database.strand
        changes = {"new ": self.new, "": self.dirty, "the deletion of ": self.deleted}
        listed = "; ".join(verb + _listed(list(group)) for verb, group in changes.items() if group)
        strand.commit_text = f"commits {listed or 'no changes'}"
        try:
            super().commit()
        finally:
            strand.commit_text = None


@contextlib.contextmanager
def repeatable_ids() -> Iterator[None]:
    """Ids decide the order of rows, so a run replays only if its strands make the same ones again."""
    usual = ids.random_bytes

    def random_bytes(count: int) -> bytes:
        thread = threading.current_thread()
        return thread.id_source.randbytes(count) if isinstance(thread, Strand) else usual(count)

    with mock.patch.object(ids, "random_bytes", random_bytes):
        yield


def _users_line() -> str:
    """The line that called cassorm, or nothing if cassorm called itself."""
    for frame, number in traceback.walk_stack(None):
        name = frame.f_code.co_filename
        if name not in _PLUMBING and not name.startswith(_LIBRARIES):
            line = linecache.getline(name, number).strip()
            return line or f"line {number} of {frame.f_code.co_name}"
    return ""


def _listed(entities: list[Entity]) -> str:
    shown = [text if len(text) <= _WIDEST else f"{text[:_WIDEST]}...)" for text in map(repr, entities)]
    more = len(shown) - _MOST_SHOWN
    return ", ".join(sorted(shown)[:_MOST_SHOWN]) + f" and {more} more" * (more > 0)
