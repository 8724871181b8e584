"""A data-access object for alerts: find, count, page and delete them by any combination of criteria.

Run it as it is for the embedded store, or give it a URL: `python alerts.py cassandra://127.0.0.1/alerts`.
"""

from __future__ import annotations

import datetime as dt
import enum
import sys
from collections.abc import Iterable
from typing import Any

import attrs
from sqlalchemy import ColumnElement, Engine, Index, Select, delete, func, select

from cassorm import Entity, Mapped, Page, create_all, create_engine, field, sessionmaker


class Severity(enum.IntEnum):
    INFO = 1
    WARNING = 2
    CRITICAL = 3


class State(enum.Enum):
    OPEN = "open"
    ACKNOWLEDGED = "acknowledged"
    CLOSED = "closed"


class Alert(Entity, type_name="example.Alert"):
    topic: Mapped[str]
    origin: Mapped[str]
    severity: Mapped[Severity]
    state: Mapped[State] = field(default=State.OPEN)
    time: Mapped[dt.datetime] = field(index=True)

    # Each of these gives one criterion's alerts by time. Given several, a query follows the shortest.
    __table_args__ = (
        Index("by_topic", "topic", "time"),
        Index("by_origin", "origin", "time"),
        Index("by_severity", "severity", "time"),
        Index("by_state", "state", "time"),
    )


@attrs.frozen(kw_only=True)
class Criteria:
    """What is left out matches every alert."""

    topic: str | None = None
    origin: str | None = None
    severities: tuple[Severity, ...] | None = None
    state: State | None = None
    since: dt.datetime | None = None
    before: dt.datetime | None = None

    def conditions(self) -> list[ColumnElement[bool]]:
        conditions = []
        if self.topic is not None:
            conditions.append(Alert.topic == self.topic)
        if self.origin is not None:
            conditions.append(Alert.origin == self.origin)
        if self.severities is not None:
            conditions.append(Alert.severity.in_(self.severities))
        if self.state is not None:
            conditions.append(Alert.state == self.state)
        if self.since is not None:
            conditions.append(Alert.time >= self.since)
        if self.before is not None:
            conditions.append(Alert.time < self.before)
        return conditions


class Alerts:
    def __init__(self, engine: Engine) -> None:
        self._sessions = sessionmaker(engine)

    def add(self, alerts: Iterable[Alert]) -> None:
        with self._sessions.begin() as session:
            session.add_all(alerts)

    def find(self, criteria: Criteria) -> list[Alert]:
        with self._sessions() as session:
            return list(session.scalars(_newest_first(criteria)))

    def page(self, criteria: Criteria, size: int, cursor: str | None = None) -> Page[Alert]:
        with self._sessions() as session:
            return session.paginate(_newest_first(criteria), size=size, cursor=cursor)

    def count(self, criteria: Criteria) -> int:
        with self._sessions() as session:
            return session.scalars(select(func.count(Alert.id)).where(*criteria.conditions())).one()

    def delete(self, criteria: Criteria) -> int:
        """All of them or none. It is run again if someone changes one meanwhile."""
        statement = delete(Alert).where(*criteria.conditions())
        return self._sessions.run(lambda session: session.execute(statement).rowcount)


def _newest_first(criteria: Criteria) -> Select[Any]:
    return select(Alert).where(*criteria.conditions()).order_by(Alert.time.desc())


def main(url: str = "cassandra+embedded://") -> None:
    engine = create_engine(url, scans="raise")
    create_all(engine, [Alert])
    alerts = Alerts(engine)
    start = dt.datetime(2025, 1, 1, tzinfo=dt.UTC)
    alerts.add(
        Alert(
            topic=("disk", "network")[n % 2],
            origin=f"host-{n % 5}",
            severity=Severity(n % 3 + 1),
            time=start + dt.timedelta(minutes=n),
        )
        for n in range(60)
    )

    urgent = Criteria(topic="disk", severities=(Severity.CRITICAL,), state=State.OPEN)
    print(f"{alerts.count(urgent)} urgent alerts")
    page = alerts.page(urgent, size=4)
    while True:
        print(", ".join(f"{alert.time:%H:%M} {alert.origin}" for alert in page.items))
        if page.next is None:
            break
        page = alerts.page(urgent, size=4, cursor=page.next)

    old = Criteria(before=start + dt.timedelta(minutes=45))
    print(f"deleted {alerts.delete(old)}, leaving {len(alerts.find(Criteria()))}")
    engine.dispose()


if __name__ == "__main__":
    main(*sys.argv[1:])
