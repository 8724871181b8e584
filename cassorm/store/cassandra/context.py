"""What it takes to turn a request into calls."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct

from cassorm.store.cassandra.driver import Nodes
from cassorm.store.cassandra.sizes import RowSizes


class Context(Struct):
    handles: Mapping[str, bytes]  # of the prepared statements, by name
    nodes: Nodes
    sizes: RowSizes
    level: int
    serial_level: int
