"""The errors that cassorm raises. Each also derives from the class that SQLAlchemy code would catch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import exc
from sqlalchemy.orm import exc as orm_exc


class CassormError(exc.SQLAlchemyError):
    """The root of cassorm's errors."""

    code: Any = None  # SQLAlchemy would append a link to its own manual


class _DatabaseError(CassormError, exc.DBAPIError):
    """A DBAPIError that has a message of its own, and no statement."""

    def __init__(self, message: str) -> None:
        exc.StatementError.__init__(self, message, None, None, Exception(message))
        self.connection_invalidated = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args[:1], self.__dict__


class Conflict(CassormError, orm_exc.StaleDataError):
    """Someone else changed or deleted it. Nothing was stored; run the transaction again."""

    def __init__(self, message: str, ids: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.ids = list(ids)
        """The entities that were contested, where they are known."""


class IntegrityError(_DatabaseError, exc.IntegrityError):
    """A required value or reference would be missing. Nothing was stored."""


class NotUnique(IntegrityError):
    """An id or a unique value is taken. Nothing was stored."""

    def __init__(self, message: str, constraint: str | None = None, holder: str | None = None) -> None:
        super().__init__(message)
        self.constraint = constraint
        """The constraint's name, such as `User.email`."""
        self.holder = holder
        """The id of the entity that has the value, where it is known."""


class Unavailable(_DatabaseError, exc.OperationalError):
    """The store did not answer within `timeout` seconds. Nothing was stored."""


class StoreError(_DatabaseError, exc.OperationalError):
    """The store refused, and would refuse again: a wrong password or a file that is no database, say."""


class SchemaError(StoreError):
    """The keyspace, a table or the catalog is missing, or does not fit this program."""


class CommitUnknown(CassormError):
    """The commit may have been stored. Call `resolve()` before you try it again."""

    def __init__(self, message: str, resolver: Callable[[], Any] | None = None) -> None:
        super().__init__(message)
        self.resolver = resolver

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args[:1]

    def resolve(self) -> Any:
        """Ask again: True if the commit is stored, False if it never will be. Await it under asyncio.

        Raises `CommitUnknown` while the store cannot tell.
        """
        if self.resolver is None:
            raise CommitUnknown("Only the process that made a commit can resolve it. Read the entities.")
        return self.resolver()


class LimitExceeded(CassormError, exc.InvalidRequestError):
    """Past a limit. Nothing was stored."""


class UnsupportedQuery(CassormError, exc.CompileError):
    """A clause that cassorm cannot run."""


class InvalidValue(CassormError, exc.ArgumentError, TypeError, ValueError):
    """A value does not fit its field, or would not come back equal. Nothing was stored."""


class ImmutableField(CassormError, exc.InvalidRequestError, AttributeError):
    """An id, or a field declared immutable, was changed."""


class CorruptData(CassormError, ValueError):
    """A stored cell does not fit the model. It is left as it is."""


class MigrationBlocked(CassormError):
    """Rows stand in the way of an index or a constraint; `findings` lists them. No row was lost."""

    def __init__(self, message: str, findings: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.findings = list(findings)


class ModelError(CassormError, exc.ArgumentError):
    """Model classes are declared wrongly; `faults` has a line for each fault."""

    def __init__(self, faults: Sequence[str]) -> None:
        self.faults = list(faults)
        count = "1 fault" if len(faults) == 1 else f"{len(faults)} faults"
        super().__init__("\n  ".join([f"The models have {count}:", *faults]))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.faults,)
