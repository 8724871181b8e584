"""The log lines of `echo` for the requests that go to a store."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeVar

from cassorm.protocol.steps import Pause, Steps
from cassorm.store import requests
from cassorm.store.requests import Request

T = TypeVar("T")

_MOST_KEYS_SHOWN = 10


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def logging_requests(steps: Steps[T], logger: Any, hide_values: bool) -> Steps[T]:
    replies = None
    with contextlib.closing(steps):
        while True:
            try:
                step = steps.send(replies)
            except StopIteration as finished:
                result: T = finished.value
                return result
            if not isinstance(step, Pause):
                log_wave(step, logger, hide_values)
            replies = yield step


def log_wave(wave: Sequence[Request], logger: Any, hide_values: bool) -> None:
    for line, times in Counter(_describe(request, hide_values) for request in wave).items():
        logger.info("  %s%s", line, f" ({times:,} times)" if times > 1 else "")


def _describe(request: Request, hide_values: bool) -> str:
    """An id is a value like any other, and a claim's key is of use to nobody."""
    keys: list[Any] = []
    match request:
        case requests.ReadRows():
            line, keys = f"read {counted(len(request.keys), 'row')}", list(request.keys)
        case requests.Write():
            line = f"write {counted(len(request.mutations), 'mutation')}"
        case requests.SwapRow():
            line, keys = "write a row if it is unchanged", [request.row.key]
        case requests.SetIntent():
            line = "hold a row if it is unchanged" if isinstance(request.key, str) else "hold a unique value"
            keys = [request.key]
        case requests.Decide():
            line = "record the commit" if request.committed else "record an abort"
        case requests.ReadRecords():
            line = f"read {counted(len(request.transactions), 'commit record')}"
        case requests.Slice():
            line = f"read {counted(len(request.partitions), 'index partition')}"
        case requests.Scan():
            line = f"scan {request.type}"
        case requests.ReadCatalog():
            line = "read the catalog"
        case requests.SwapCatalog():
            line = "change the catalog"
        case requests.CreateSchema():
            line = "create the tables"
        case requests.DropSchema():
            line = "drop the tables"
    ids = [] if hide_values else [key for key in keys[:_MOST_KEYS_SHOWN] if isinstance(key, str)]
    return f"{line} {ids!r}" if ids else line
