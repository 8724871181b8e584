"""Options that several commands take."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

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
