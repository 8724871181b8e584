"""Options that several commands take."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from cassorm.model.mapping.mapper import Mapper

_Command = TypeVar("_Command", bound=Callable[..., Any])


def url_option(default: str | None = None) -> Callable[[_Command], _Command]:
    """`--url`, or else CASSORM_URL, or else `default`. Without a default, one of the two is required."""
    fallback: dict[str, Any] = {"required": True} if default is None else {"default": default}
    return click.option(
        "--url",
        metavar="URL",
        envvar="CASSORM_URL",
        show_envvar=True,
        show_default=True,
        help="The store: cassandra://host/keyspace or cassandra+embedded:///file.db.",
        **fallback,
    )


@contextlib.contextmanager
def opened(url: str) -> Iterator[Engine]:
    from cassorm.engine.dialect import create_engine

    engine = create_engine(url)
    try:
        yield engine
    finally:
        engine.dispose()


def models_option(command: _Command) -> _Command:
    """`--models`, or else CASSORM_MODELS. The command gets `models`, a list of the stored mappers."""
    return click.option(
        "--models",
        metavar="MODULE",
        envvar="CASSORM_MODELS",
        show_envvar=True,
        multiple=True,
        required=True,
        callback=lambda context, parameter, names: _import_models(names),
        help="The module that declares or imports the entity classes, such as shop.models. May be repeated.",
    )(command)


def _import_models(names: Sequence[str]) -> list[Mapper]:
    """The stored classes that the modules hold, with their subclasses and all that they refer to."""
    from cassorm.engine.schema import stored_mappers
    from cassorm.model.declaring.names import declared_classes
    from cassorm.model.entity import Entity
    from cassorm.model.mapping.mapper import mapper_of

    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    classes: list[type[Entity]] = []
    for name in names:
        before = declared_classes()
        held = [each for each in vars(_import(name)).values() if isinstance(each, type)]
        found = [
            cls for cls in declared_classes() if cls is not Entity and (cls in held or cls not in before)
        ]
        if not found:
            raise click.BadParameter(
                f"{name} has no entity class. Name a module that declares or imports some."
            )
        classes += found
    for cls in classes:
        reached = [link.other.cls for each in mapper_of(cls).family.values() for link in each.links]
        classes += [other for other in dict.fromkeys(reached) if other not in classes]
    return stored_mappers(classes)


def _import(name: str) -> object:
    if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
        raise click.BadParameter(
            f"{name!r} is no module name. Write it as in an import, such as shop.models."
        )
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise click.BadParameter(
                f"There is no module {name}. Install its package, or run from the directory that holds it."
            ) from None
        frames = traceback.extract_tb(error.__traceback__)
        ours = [frame for frame in frames if frame.name == "<module>"]
        place = f" at {ours[-1].filename}, line {ours[-1].lineno}" if ours else ""
        raise click.BadParameter(f"Importing {name} failed{place}: {type(error).__name__}: {error}") from None


def json_option(command: _Command) -> _Command:
    """`--json`. The command gets `as_json`."""
    return click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")(command)


def echo_json(value: object) -> None:
    from msgspec import json

    click.echo(json.format(json.encode(value), indent=2))


@contextlib.contextmanager
def progress_bar(label: str, length: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each count of work done. Shows on standard error, if a terminal."""
    if not sys.stderr.isatty():
        yield lambda count: None
        return
    endless = itertools.count() if length is None else None
    with click.progressbar(endless, length=length, label=label, show_pos=True, file=sys.stderr) as bar:
        yield bar.update


@contextlib.contextmanager
def progress_bars() -> Iterator[Callable[[str, int], None]]:
    """As `progress_bar`, for work in stages: each new label starts a new bar."""
    with contextlib.ExitStack() as shown:
        current: dict[str, Callable[[int], None]] = {}

        def advance(label: str, count: int) -> None:
            if label not in current:
                shown.close()
                current.clear()
                current[label] = shown.enter_context(progress_bar(label))
            current[label](count)

        yield advance
