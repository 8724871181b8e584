"""A request to the store becomes calls, one for each CQL request, whose answers add up to its reply."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cassorm.store.cassandra.errors import Kind
from cassorm.store.requests import NoReply

CALL_COST = 32 * 1024
"""What any call weighs in the window of calls in flight, on top of its bytes."""

FEW_KEYS = 8
"""So many keys are not worth grouping by replica."""


class Reply:
    __slots__ = ("error", "reached", "value")

    def __init__(self) -> None:
        self.value: Any = None
        self.error: Exception | None = None
        self.reached = False  # whether any call has, or may have, taken effect

    def fail(self, error: Exception) -> None:
        if isinstance(error, NoReply) and not error.refused:
            self.reached = True
        if self.error is None or (isinstance(self.error, NoReply) and not isinstance(error, NoReply)):
            self.error = error

    def outcome(self) -> Any:
        if self.error is None:
            return self.value
        if self.reached and isinstance(self.error, NoReply):
            return NoReply(str(self.error))
        return self.error


class Call:
    """`key` routes it. `weight` is the work that its length does not show, such as the bytes of its answer.

    `on_silence` is told when the server may have found the call too much.
    """

    __slots__ = ("body", "cost", "key", "kind", "on_answer", "on_silence", "opcode", "prepares", "reply")

    def __init__(
        self,
        reply: Reply,
        kind: Kind,
        opcode: int,
        body: bytes,
        key: bytes | None,
        on_answer: Callable[[bytes], None] | None = None,
        weight: int = 0,
        on_silence: Callable[[], None] | None = None,
    ) -> None:
        self.reply, self.kind, self.opcode, self.body, self.key = reply, kind, opcode, body, key
        self.on_answer, self.on_silence = on_answer, on_silence
        self.cost = CALL_COST + len(body) + weight
        self.prepares = 0

    def succeed(self, answer: bytes) -> None:
        self.reply.reached = True
        if self.on_answer:
            self.on_answer(answer)

    def fail(self, error: Exception) -> None:
        self.reply.fail(error)
        if self.on_silence and isinstance(error, NoReply) and not error.refused:
            self.on_silence()
