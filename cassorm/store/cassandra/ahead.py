"""Keep the server at work on a scan's next page while the caller deals with this one.

A page that was asked for early travels with its cursor, so it goes to that scan alone and ends with it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import count
from typing import Any, TypeAlias

from msgspec import structs

from cassorm.store.requests import Request, Scan

Done: TypeAlias = Callable[[list[Any]], None]
Start: TypeAlias = Callable[[Sequence[Request], Done], object]


class _Cursor(bytes):
    limit: int
    page: Future[list[Any]] | None = None


def are_eager_scans(wave: Sequence[Request]) -> bool:
    for request in wave:
        if type(request) is not Scan or not request.eager:
            return False
    return bool(wave)


def scan_ahead(wave: Sequence[Any], done: Done, submit: Start, try_now: Start) -> None:
    """Each scan goes at its own pace, at most one page ahead. `try_now` returns whether it sent anything."""
    replies: list[Any] = [None] * len(wave)
    arrivals = count(1)

    def arrive(place: int, scan: Scan, page: Future[list[Any]]) -> None:
        (reply,) = page.result()
        if not isinstance(reply, Exception) and reply[1] is not None:
            cursor, following = _Cursor(reply[1]), Future[list[Any]]()
            if try_now([structs.replace(scan, cursor=reply[1])], following.set_result):
                cursor.page, cursor.limit = following, scan.limit
            reply = reply[0], cursor
        replies[place] = reply
        if next(arrivals) == len(wave):
            done(replies)

    for place, scan in enumerate(wave):
        if (page := _take_page(scan)) is None:
            page = Future()
            submit([scan], page.set_result)
        page.add_done_callback(partial(arrive, place, scan))


def _take_page(scan: Scan) -> Future[list[Any]] | None:
    """Only once, so that a page that failed is asked for anew."""
    cursor = scan.cursor
    if not isinstance(cursor, _Cursor):
        return None
    page, cursor.page = cursor.page, None
    return page if page and cursor.limit <= scan.limit else None
