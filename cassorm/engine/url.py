"""Turn an engine's URL and keywords into checked `Options`. No message here shows a password."""

from __future__ import annotations

import difflib
import os
import re
import ssl
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError
from sqlalchemy.util import asbool

from cassorm.store.options import Options

CLUSTER, EMBEDDED = "cassandra", "cassandra+embedded"

_FORMS = "Write cassandra://[user:password@]host[,host][:port][/keyspace] or cassandra+embedded:///path.db."
_STRAY_AT = "The URL has an '@' after its password. Write an '@' in a password or an option as %40."
_BAD_PORT = (
    "The URL's port is not a number from 1 to 65535. All hosts share one port, which comes last: "
    "cassandra://a,b:9042. An IPv6 address goes in brackets."
)
_WEAK_LEVELS = ("ANY", "ONE", "TWO", "THREE", "LOCAL_ONE")
_MAX_NAME = 48  # Cassandra's limit for keyspaces and tables
_MAX_TIMEOUT = 24 * 3600
_ELSEWHERE = {
    **dict.fromkeys(
        ("user", "username", "password"), "Credentials go before the host: cassandra://user:password@host."
    ),
    **dict.fromkeys(("host", "hosts", "contact_points", "port", "keyspace", "path"), _FORMS),
    **dict.fromkeys(
        ("connect_args", "max_overflow", "poolclass", "pool_pre_ping", "pool_recycle", "pool_size"),
        "The driver keeps its own connections; to tune it, pass cluster_builder.",
    ),
    "ssl": "Did you mean 'tls'?",
}


class _Unfit(Exception):
    """What is wrong with an option's value, worded to follow the option's name."""


def _boolean(value: Any) -> bool:
    if isinstance(value, bool | str):
        with suppress(ValueError):
            return asbool(value)
    raise _Unfit(f"must be true or false, not {value!r}.")


def _text(value: Any) -> str:
    if not (isinstance(value, str) and value and value.isprintable()):
        raise _Unfit(f"must be printable text and not empty, not {value!r}.")
    return value


def _is_name(value: Any, longest: int) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(rf"\w{{1,{longest}}}", value, re.ASCII))


def _table(value: Any) -> str:
    longest = _MAX_NAME - len("_commits")
    if not _is_name(value, longest):
        raise _Unfit(f"must be 1 to {longest} ASCII letters, digits or underscores, not {value!r}.")
    return str(value).lower()  # as CQL folds a bare name; SQLite could not tell two cases apart


def _replication_factor(value: Any) -> int | dict[str, int]:
    def replicas(count: Any) -> int:
        if type(count) not in (int, str) or not re.fullmatch("[1-9][0-9]{0,3}", str(count).strip()):
            raise unfit
        return int(count)

    unfit = _Unfit(
        "must be a number of replicas, at least 1, or one for each datacenter "
        f"(dc1:3,dc2:2 in a URL, or a dict), not {value!r}."
    )
    if isinstance(value, Mapping):
        pairs = list(value.items())
    elif isinstance(value, str) and ":" in value:
        pairs = [item.strip().rpartition(":")[::2] for item in value.split(",")]
    else:
        return replicas(value)
    factors = {name: replicas(count) for name, count in pairs if isinstance(name, str) and name}
    if not factors or len(factors) < len(pairs):
        raise unfit
    return factors


def _consistency(value: Any) -> str:
    level = value.upper() if isinstance(value, str) else None
    if level in _WEAK_LEVELS:
        raise _Unfit(f"cannot be {level}: a read could miss a commit. Use QUORUM or LOCAL_QUORUM.")
    if level not in ("QUORUM", "LOCAL_QUORUM"):
        raise _Unfit(f"must be 'QUORUM' or 'LOCAL_QUORUM', not {value!r}.")
    return str(level)


def _tls_ca(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.path.isfile(value):
        raise _Unfit(f"must be the path of a PEM file of certificates, and {value!r} is no file.")
    return os.path.abspath(value)


def _timeout(value: Any) -> float:
    if type(value) is not bool:
        with suppress(TypeError, ValueError, OverflowError):
            if 0 < float(value) <= _MAX_TIMEOUT:
                return float(value)
    raise _Unfit(f"must be a number of seconds above 0 and at most {_MAX_TIMEOUT}, not {value!r}.")


def _scans(value: Any) -> Any:
    if value not in ("allow", "raise"):
        raise _Unfit(f"must be 'allow' or 'raise', not {value!r}.")
    return value


def _object(fits: Callable[[Any], bool], wanted: str) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not fits(value):  # the value itself may hold a secret
            raise _Unfit(f"must be {wanted}, not a {type(value).__name__}.")
        return value

    return check


_IN_URL: dict[str, Callable[[Any], Any]] = {
    "table": _table,
    "create_if_missing": _boolean,
    "replication_factor": _replication_factor,
    "app_version": _text,
    "consistency": _consistency,
    "local_dc": _text,
    "tls": _boolean,
    "tls_ca": _tls_ca,
    "timeout": _timeout,
    "scans": _scans,
}
OPTIONS: Mapping[str, Callable[[Any], Any]] = {
    **_IN_URL,
    "auth_provider": _object(lambda v: hasattr(v, "new_authenticator"), "a cassandra.auth.AuthProvider"),
    "ssl_context": _object(lambda v: isinstance(v, ssl.SSLContext), "an ssl.SSLContext"),
    "cluster_builder": _object(callable, "a function that returns a Cluster"),
}


def parse_url(url: str | URL) -> URL:
    """`make_url`, for cassorm's schemes only, refusing what it would misread or drop."""
    if not isinstance(url, str | URL):
        raise ArgumentError(f"The URL must be text, not {type(url).__name__}. {_FORMS}")
    try:
        parsed: URL | str = make_url(url)
    except ArgumentError:
        parsed = f"The URL has no scheme. {_FORMS}"
    except (ValueError, TypeError):
        parsed = _BAD_PORT
    if isinstance(url, str) and re.match(r"\w+://[^:/]*:[^@]*@.*@", url, re.DOTALL):
        parsed = _STRAY_AT
    if isinstance(parsed, str):  # raised out here, so that no chained error quotes the URL
        raise ArgumentError(parsed)
    _check_scheme(parsed)
    if isinstance(url, str):
        address = url.rpartition("@")[2] if parsed.username is not None else url
        for name, value in parse_qsl(address.partition("?")[2], keep_blank_values=True):
            if not value:
                raise ArgumentError(f"The option {name!r} has no value. Write {name}=VALUE, or leave it out.")
    return parsed


def parse_options(url: URL, keywords: Mapping[str, Any]) -> Options:
    """A keyword overrides the same option in the URL, unless it is None."""
    _check_scheme(url)
    # After an unescaped '@', the rest of the password is somewhere in these.
    rest = (url.host, url.database, *url.query, *(v for k, v in url.query.items() if k != "tls_ca"))
    if url.password is not None and any("@" in str(part) for part in rest):
        raise ArgumentError(_STRAY_AT)
    values = _file(url) if url.drivername == EMBEDDED else _cluster(url)
    for name, value in url.query.items():
        if name in OPTIONS and name not in _IN_URL:
            raise ArgumentError(f"The option {name!r} is an object. Pass it as a keyword, not in the URL.")
        check_name(name, _IN_URL)
        if not isinstance(value, str):
            raise ArgumentError(f"The option {name!r} is in the URL {len(value)} times. Give it once.")
        values[name] = _checked(name, value)
    for name, value in keywords.items():
        check_name(name, OPTIONS)
        if value is not None:
            values[name] = _checked(name, value)

    if "auth_provider" in values and "username" in values:
        raise ArgumentError("The option 'auth_provider' and the URL's user would both log in. Give one.")
    if "tls_ca" in values and "ssl_context" in values:
        raise ArgumentError("The option 'ssl_context' has its own certificates. Load 'tls_ca' into it.")
    for name in values.keys() & {"tls_ca", "ssl_context"}:
        if not values.setdefault("tls", True):
            raise ArgumentError(f"The option {name!r} needs TLS, but 'tls' is false. Leave one of them out.")
    return Options(**values)


def check_name(name: str, known: Collection[str]) -> None:
    if name in known:
        return
    if name in _ELSEWHERE:
        remedy = _ELSEWHERE[name]
    elif near := difflib.get_close_matches(name.lower(), known, n=1):
        remedy = f"Did you mean {near[0]!r}?"
    else:
        remedy = f"The options are {', '.join(sorted(known))}."
    raise ArgumentError(f"There is no option {name!r}. {remedy}")


def _checked(name: str, value: Any) -> Any:
    try:
        return OPTIONS[name](value)
    except _Unfit as unfit:
        raise ArgumentError(f"The option {name!r} {unfit}") from None


def _check_scheme(url: URL) -> None:
    if url.drivername not in (CLUSTER, EMBEDDED):
        raise ArgumentError(f"cassorm cannot open a {url.drivername}:// URL. {_FORMS}")


def _file(url: URL) -> dict[str, Any]:
    if url.host or url.port is not None or url.username is not None:
        raise ArgumentError(
            "The embedded store has no host, port or user. Write three slashes before a relative path "
            "(cassandra+embedded:///shop.db), four before an absolute one, or no path for memory."
        )
    if not url.database or url.database == ":memory:":
        return {}
    if "\0" in url.database:
        raise ArgumentError(
            "The embedded store's path has a NUL character, which no file name can. Remove it."
        )
    return {"path": os.path.abspath(url.database)}


def _cluster(url: URL) -> dict[str, Any]:
    if not url.host:
        raise ArgumentError(f"The URL names no host. {_FORMS}")
    hosts = tuple(dict.fromkeys(host.strip(" []") for host in url.host.split(",")))
    if not all(re.fullmatch(r"[\w.:%-]+", host) for host in hosts):
        raise ArgumentError(
            "A host in the URL is neither a name nor an address. Separate hosts by one comma."
        )
    values: dict[str, Any] = {"hosts": hosts}
    if url.port is not None:
        if not 0 < url.port < 65536:
            raise ArgumentError(_BAD_PORT)
        values["port"] = url.port
    if url.username is not None or url.password is not None:
        if not url.username or url.password is None:
            raise ArgumentError("The URL needs both a user and a password: cassandra://user:password@host.")
        values.update(username=url.username, password=str(url.password))
    if url.database:
        if not _is_name(url.database, _MAX_NAME):
            raise ArgumentError(
                f"The keyspace must be 1 to {_MAX_NAME} ASCII letters, digits or underscores, not "
                f"{url.database!r}. For a file, write cassandra+embedded:///path.db."
            )
        values["keyspace"] = url.database
    return values
