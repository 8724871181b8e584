"""Tell the caller of a commit that may or may not be stored, and how to find out."""

from __future__ import annotations

from collections.abc import Callable

from cassorm.exc import CassormError, CommitUnknown
from cassorm.protocol.steps import Steps


def unknown(subject: str, cause: object, resolver: Callable[[], Steps[bool]] | None) -> CommitUnknown:
    reason = str(cause).split(". Nothing was stored")[0].rstrip(".")
    remedy = "Call resolve() on this error" if resolver else "Read the entity"
    return CommitUnknown(
        f"The commit of {subject} may or may not be stored. {reason}. {remedy} before you run it again.",
        resolver,
    )


def resolving(steps: Callable[[], Steps[bool]], subject: str) -> Callable[[], Steps[bool]]:
    """A resolver that never raises an error which says that nothing was stored."""

    def resolve() -> Steps[bool]:
        try:
            return (yield from steps())
        except CommitUnknown:
            raise
        except CassormError as error:
            raise unknown(subject, error, resolve) from error

    return resolve
