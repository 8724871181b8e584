"""Users' own CQL, with plain Python values in and out. It blocks."""

from __future__ import annotations

import datetime
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cassandra import InvalidRequest, util
from cassandra.query import SimpleStatement

from cassorm import exc
from cassorm.store.cassandra import driver, errors
from cassorm.store.options import Options
from cassorm.store.requests import NoReply

_VERB = re.compile(r"(?:\s|(?:--|//)[^\r\n]*|/\*.*?\*/)*+(\w*)", re.DOTALL)


class RawStatements:
    """They have connections of their own, since a connection that is in a keyspace stays there."""

    def __init__(self, cluster: Any, options: Options, on_sent: Callable[[], None]) -> None:
        self._cluster, self._options, self._on_sent = cluster, options, on_sent
        self._lock = threading.Lock()
        self._session: Any = None

    def run(self, cql: str, parameters: Sequence[Any], level: int) -> tuple[list[str], list[tuple[Any, ...]]]:
        verb = match[1].upper() if (match := _VERB.match(cql)) else ""
        if verb == "USE":
            raise exc.StoreError(
                "USE would move other threads' statements too. Write keyspace.table instead."
            )
        may_have_written = False
        try:
            session = self._open()
            statement = _bind(session.prepare(cql), parameters) if parameters else SimpleStatement(cql)
            statement.consistency_level = level
            may_have_written = verb != "SELECT"
            rows: list[tuple[Any, ...]] = []
            state = None
            while True:  # page by page, as the driver's timeout covers only a request's first
                self._on_sent()
                page = session.execute(statement, paging_state=state)
                rows += (tuple(map(_plain, row)) for row in page.current_rows)
                if not (state := page.paging_state):
                    return list(page.column_names or ()), rows
        except exc.CassormError:
            raise
        except Exception as error:
            failure = errors.classify(error, errors.Kind.STATEMENT, self._options)
            if not isinstance(failure, NoReply):
                raise failure from None
            if may_have_written:
                raise exc.CommitUnknown(f"{failure} The statement may have taken effect.") from None
            raise exc.Unavailable(str(failure)) from None

    def _open(self) -> Any:
        with self._lock:
            if self._session is None:
                self._session = self._cluster.connect()
                driver.set_prepare_timeout(self._session, self._options.timeout)
            if self._session.keyspace is None:
                try:
                    self._session.execute(f'USE "{self._options.keyspace}"')
                except InvalidRequest:
                    return self._session  # no such keyspace, as yet
            return self._session


def _bind(prepared: Any, parameters: Sequence[Any]) -> Any:
    # The driver would leave the markers that lack a value unset, and store None in a map as empty text.
    markers = len(prepared.column_metadata or ())
    if markers != len(parameters):
        raise exc.InvalidValue(f"The statement has {markers} ? markers but {len(parameters)} parameters.")
    if any(map(_holds_none, parameters)):
        raise exc.InvalidValue("A CQL map, list or set cannot hold None. Leave the item out.")
    try:
        return prepared.bind(list(parameters))
    except Exception as error:
        raise exc.InvalidValue(f"A parameter does not fit its column: {error}") from None


def _holds_none(value: Any) -> bool:
    if isinstance(value, Mapping):
        value = [*value, *value.values()]
    return isinstance(value, list | set | frozenset) and any(
        item is None or _holds_none(item) for item in value
    )


def _plain(value: Any) -> Any:
    match value:
        case Mapping():
            return {_hashable(_plain(key)): _plain(item) for key, item in value.items()}
        case util.SortedSet():
            return {_hashable(_plain(item)) for item in value}
        case list():
            return [_plain(item) for item in value]
        case tuple():
            items = tuple(map(_plain, value))
            return dict(zip(value._fields, items, strict=True)) if hasattr(value, "_fields") else items
        case datetime.datetime():
            return value.replace(tzinfo=datetime.UTC)
        case util.Date():
            try:
                return value.date()
            except ValueError:
                return value.days_from_epoch
        case util.Time():
            return value.time()
        case util.Duration():
            return value.months, value.days, value.nanoseconds
    return value


def _hashable(value: Any) -> Any:
    match value:
        case dict():
            return tuple((key, _hashable(item)) for key, item in value.items())
        case set():
            return frozenset(value)
        case list() | tuple():
            return tuple(map(_hashable, value))
    return value
