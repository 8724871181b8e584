"""The steps of a class's `__upgrades__`, which turn a row of an earlier release into one of this.

    __upgrades__ = {
        "1.1": upgrade.rename("name", "title"),
        "2.0": [upgrade.convert("price", float, int, to_cents), upgrade.remove("fax")],
    }

Fields go by their stored names. Steps are checked when the model is first used, all faults together.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Literal

import attrs

from cassorm.model.upgrades.old_row import Many, Named, OldRow, One

__all__ = [
    "Many",
    "Named",
    "OldRow",
    "One",
    "Step",
    "add",
    "convert",
    "remove",
    "rename",
    "rename_type",
    "run",
]


@attrs.frozen
class Step:
    """What the functions of this module return. `names` are the fields that it may change; None is all."""

    kind: Literal["rename", "add", "remove", "convert", "rename_type", "run"]
    names: tuple[str, ...] | None
    apply: Callable[[OldRow], object]
    types: tuple[Any, ...] = ()
    given: Any = None  # the function, value or type name

    def __str__(self) -> str:
        names = self.names or ()
        if self.kind == "rename_type":
            return f"rename the type {self.given}"
        if self.kind == "run":
            return f"run {getattr(self.given, '__name__', 'a function')}"
        return f"{self.kind} {' to '.join(map(str, names))}"


def rename(old: str, new: str) -> Step:
    """Give a field or a relationship another stored name. Its indexes and constraints stay in use."""
    return Step("rename", (old, new), lambda row: row._rename(old, new))


def add(name: str, type: Any, value: Any | Callable[[OldRow], Any]) -> Step:
    """Give the rows that have no value for a field this one, or what this function makes of the row."""

    def apply(row: OldRow) -> None:
        if name not in row:
            row.set(name, type, value(row) if callable(value) else value)

    return Step("add", (name,), apply, (type,), value)


def remove(name: str) -> Step:
    """Delete the values of a field or a relationship. `migrate` does so only with `--drop`."""
    return Step("remove", (name,), lambda row: row._remove(name))


def convert(name: str, old: Any, new: Any, function: Callable[[Any], Any]) -> Step:
    """Read a field as the type `old`, and store what the function makes of it as `new`. None stays None."""

    def apply(row: OldRow) -> None:
        if (value := row.get(name, old)) is not None:
            row.set(name, new, function(value))

    return Step("convert", (name,), apply, (old, new), function)


def rename_type(old: str) -> Step:
    """Take over the rows that were stored under another `type_name`. Subclasses do not inherit this step."""
    return Step("rename_type", (), lambda row: None, given=old)


def run(function: Callable[[OldRow], object], *, changes: Iterable[str] | None = None) -> Step:
    """Call a function that changes the row. Naming what it `changes` keeps other fields' indexes in use."""
    names = None if changes is None else (changes,) if isinstance(changes, str) else tuple(changes)
    return Step("run", names, function, given=function)
