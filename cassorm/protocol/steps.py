"""Work without I/O: a generator that yields waves of requests and is sent their replies.

A blocking loop, an asyncio loop and the fault simulator drive the same generators.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from msgspec import Struct

from cassorm.store.requests import Request

T = TypeVar("T")


class Pause(Struct):
    """Yielded in place of a wave: resume after this long."""

    seconds: float


Steps: TypeAlias = Generator[Sequence[Request] | Pause, Any, T]


def gather(tasks: Iterable[Steps[T]]) -> Steps[list[T]]:
    """Run tasks side by side, so that their requests share waves. The first error ends them all."""
    running = list(tasks)
    if len(running) == 1:
        return [(yield from running[0])]
    results: list[Any] = [None] * len(running)
    due: dict[int, Any] = dict.fromkeys(range(len(running)))
    paused: dict[int, float] = {}
    while due:
        wave: list[Request] = []
        spans: dict[int, slice] = {}
        for number, replies in due.items():
            try:
                step = running[number].send(replies)
            except StopIteration as finished:
                results[number] = finished.value
                continue
            if isinstance(step, Pause):
                paused[number] = step.seconds
            else:
                spans[number] = slice(len(wave), len(wave) + len(step))
                wave += step
        if spans:
            replies = yield wave
            due = {number: replies[span] for number, span in spans.items()}
        else:
            if paused:
                yield Pause(max(paused.values()))
            due, paused = dict.fromkeys(paused), {}
    return results


def chunks(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
