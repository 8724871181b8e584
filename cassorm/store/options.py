"""An engine's checked options, from which a store is opened."""

from __future__ import annotations

import ssl
from collections.abc import Callable, Mapping
from typing import Any, Literal

import attrs


@attrs.frozen(kw_only=True)
class Options:
    hosts: tuple[str, ...] = ()
    port: int = 9042
    username: str | None = None
    password: str | None = attrs.field(default=None, repr=False)
    keyspace: str = "polygene"
    path: str | None = None  # of the embedded store's file; None is memory
    table: str = "entitystore"
    create_if_missing: bool = False
    replication_factor: int | Mapping[str, int] = 3  # a mapping is by datacenter
    app_version: str = "1.0"
    consistency: Literal["QUORUM", "LOCAL_QUORUM"] = "QUORUM"
    local_dc: str | None = None
    tls: bool = False
    tls_ca: str | None = None
    timeout: float = 10.0
    scans: Literal["allow", "raise"] = "allow"
    auth_provider: Any = attrs.field(default=None, repr=False)
    ssl_context: ssl.SSLContext | None = None
    cluster_builder: Callable[..., Any] | None = None
