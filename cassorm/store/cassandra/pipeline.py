"""Send the calls of all waves through one bounded window, in turns, and watch their deadlines.

No method blocks. Whenever a wave waits for its turn, some call is in flight whose end will give it one.
"""

from __future__ import annotations

import logging
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from time import monotonic

from cassorm import exc
from cassorm.store.cassandra import driver, errors, wire
from cassorm.store.cassandra.calls import CALL_COST, Call, Reply
from cassorm.store.options import Options
from cassorm.store.requests import NoReply

log = logging.getLogger("cassorm.store")

# In units of `Call.cost`. Either limit can be overstepped by one burst.
WINDOW = 512 * CALL_COST
WAVE_SHARE = WINDOW // 4  # so that a huge wave leaves room for others
_BURST = WAVE_SHARE // 8  # written to the sockets at once
_MOST_PREPARES = 20  # more than the kinds of statement in a batch


class Wave:
    """Calls are drawn as there is room, so that few are held encoded and each can learn from the last."""

    def __init__(
        self, replies: list[Reply], calls: Iterator[Call], done: Callable[..., None], owner: object = None
    ) -> None:
        self.owner = owner  # of the pipeline, which is stopped once nobody holds that
        self.replies, self.calls, self.done = replies, calls, done
        self.burst = self.draw()  # the next to be sent; empty once all are
        self.following: list[Call] | None = None
        self.load = 0
        self.parked = False  # until one of its own calls ends
        self.began = self.moved = monotonic()  # `moved`: since when it has been waiting for an answer
        self.stalled = False

    def draw(self) -> list[Call]:
        burst, cost = [], 0
        for call in self.calls:
            burst.append(call)
            cost += call.cost
            if cost >= _BURST:
                break
        return burst

    def finish(self) -> None:
        try:
            self.done([reply.outcome() for reply in self.replies])
        except Exception:
            log.exception("The callback of a wave of requests failed.")


class Pipeline:
    def __init__(
        self,
        nodes: driver.Nodes,
        statements: Mapping[bytes, str],
        options: Options,
        on_sent: Callable[[], None],
        shutdown: Callable[[], None],
    ) -> None:
        self._nodes, self._statements, self._options = nodes, statements, options
        self._on_sent, self._shutdown = on_sent, shutdown
        self._lock = threading.Lock()
        self._load = 0
        self._turns: deque[Wave] = deque()
        self._flying: dict[Call, tuple[Wave, float]] = {}  # whoever removes a call ends it
        self._answered = monotonic()
        self._stalled = 0.0
        self._chores: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._watching = True
        self.stopped = False
        self._watcher = threading.Thread(target=self._watch, name="cassorm-deadlines", daemon=True)
        self._watcher.start()

    def start(self, wave: Wave) -> None:
        """The caller sends at most its own wave's share; replies set off the rest."""
        if not wave.burst:
            self._later(wave.finish)
            return
        turns = WAVE_SHARE // _BURST - 1
        while self._take_turn(wave, keep=turns > 0):
            turns -= 1

    def stop(self) -> None:
        """Shut the connections down, in the background. Safe in a finalizer."""
        self.stopped = True
        self._chores.put(None)

    def join(self) -> None:
        if threading.current_thread() is not self._watcher:
            self._watcher.join()

    def _take_turn(self, wave: Wave, keep: bool) -> bool:
        """Send a burst if there is room. Returns whether the wave is still the caller's to advance."""
        if wave.following is None:
            wave.following = wave.draw()
        with self._lock:
            if self._load >= WINDOW:
                self._turns.append(wave)
                return False
            burst, wave.burst, wave.following = wave.burst, wave.following, None
            now = monotonic()
            if not wave.load:
                wave.moved = now
            flight = wave, now + self._options.timeout
            for call in burst:
                self._flying[call] = flight
                self._load += call.cost
                wave.load += call.cost
            if not wave.burst:
                keep = False
            elif wave.load >= WAVE_SHARE:
                wave.parked, keep = True, False
            elif not keep:
                self._turns.append(wave)
        if wave.stalled or wave.began < self._stalled:
            self._refuse(burst, "earlier requests have had no answer")
        else:
            self._send(burst)
        return keep

    def _send(self, burst: list[Call]) -> None:
        routes: dict[driver.Node | None, list[Call]] = {}
        for call in burst:
            routes.setdefault(self._nodes.route(call.key), []).append(call)
        for node, calls in routes.items():
            self._send_to(node, calls)

    def _send_to(self, node: driver.Node | None, calls: list[Call]) -> None:
        frames = []
        for call in calls:
            frames.append((call.opcode, call.body, partial(self._receive, call, node)))
            if node and call.opcode != wire.PREPARE and not call.prepares:
                self._on_sent()
        if not (node and driver.send(node, frames)):
            self._refuse(calls, "there is no connection")

    def _refuse(self, calls: list[Call], reason: str) -> None:
        def refuse() -> None:
            for call in calls:
                self._end(call, errors.not_sent(self._options, reason))

        self._later(refuse)

    def _receive(self, call: Call, node: driver.Node, answer: bytes | Exception) -> None:
        if isinstance(answer, bytes):
            self._end(call, answer)
        elif handle := driver.unprepared_handle(answer):
            self._prepare_again(call, node, handle)
        else:
            self._end(call, errors.classify(answer, call.kind, self._options))

    def _prepare_again(self, call: Call, node: driver.Node, handle: bytes) -> None:
        """The node ran none of the call, so to send it once more is not to repeat it."""

        def prepared(answer: bytes | Exception) -> None:
            if isinstance(answer, Exception):
                error = errors.classify(answer, call.kind, self._options)
                self._end(call, NoReply(str(error), refused=True) if isinstance(error, NoReply) else error)
            elif call in self._flying:
                self._send_to(node, [call])

        call.prepares += 1
        if call.prepares > _MOST_PREPARES:
            self.stop()  # the next wave connects and prepares afresh
            self._refuse([call], "it does not know the prepared statement")
        elif not driver.send(node, [(wire.PREPARE, wire.text(self._statements[handle]), prepared)]):
            self._refuse([call], "there is no connection")

    def _end(self, call: Call, answer: bytes | Exception) -> None:
        flight = self._flying.pop(call, None)
        if flight is None:
            return
        wave = flight[0]
        if isinstance(answer, Exception):
            self._note_failure(wave, answer)
            call.fail(answer)
        else:
            self._answered = wave.moved = monotonic()
            try:
                call.succeed(answer)
            except Exception as error:
                where = errors.address(self._options)
                # A conditional write may have applied, which a definite error would deny.
                failure = NoReply if call.kind is errors.Kind.CONDITIONAL else exc.StoreError
                call.fail(failure(f"{where} gave an answer that cannot be read: {error!r}."))
        call.body = b""
        with self._lock:
            self._load -= call.cost
            wave.load -= call.cost
            if wave.parked and wave.load < WAVE_SHARE:
                wave.parked = False
                self._turns.append(wave)
            finished = not (wave.load or wave.burst)
        while self._turns and (waiting := self._next_turn()):
            self._take_turn(waiting, keep=False)
        if finished:
            wave.finish()

    def _next_turn(self) -> Wave | None:
        with self._lock:
            return self._turns.popleft() if self._turns and self._load < WINDOW else None

    def _note_failure(self, wave: Wave, error: Exception) -> None:
        """Once nothing but failures has come for a while, what is queued would only wait to fail too."""
        if isinstance(error, NoReply) and not error.refused:
            now = monotonic()
            since = now - self._options.timeout / 2
            if wave.moved <= since:
                wave.stalled = True
                if self._answered <= since:
                    self._stalled = now

    def _later(self, chore: Callable[[], None]) -> None:
        with self._lock:
            if self._watching:
                self._chores.put(chore)
                return
        threading.Thread(target=chore, name="cassorm-refusals", daemon=True).start()

    def _watch(self) -> None:
        timeout = self._options.timeout
        # No call that is yet to come can be due before `due`, so nobody has to wake this thread for one.
        due = monotonic() + timeout
        while not self.stopped:
            try:
                if chore := self._chores.get(timeout=max(0, due - monotonic())):
                    chore()
            except queue.Empty:
                pass
            if (now := monotonic()) >= due:
                due = now + timeout
                for call, (_, deadline) in self._flying.copy().items():
                    if deadline > now:
                        due = deadline
                        break
                    self._end(call, self._unanswered(f"within {timeout:g} s"))
        self._shutdown()
        while True:
            with self._lock:
                if self._chores.empty():
                    self._watching = False
                    break
            if chore := self._chores.get():
                chore()
        for call in self._flying.copy():
            self._end(call, self._unanswered("before the connection was closed"))

    def _unanswered(self, when: str) -> NoReply:
        return NoReply(f"{errors.address(self._options)} gave no answer {when}.")
