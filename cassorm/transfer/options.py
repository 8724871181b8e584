"""What a user may say about a file."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Literal

import attrs


@attrs.frozen(kw_only=True)
class FileOptions:
    """None leaves it to the file to show. `renames` has a field for a heading, or None to leave it out."""

    format: Literal["csv", "jsonl"] | None = None
    encoding: str = "utf-8-sig"
    renames: Mapping[str, str | None] = attrs.field(factory=dict)
    separator: str | None = None
    header_line: int | None = None
    last_line: int | None = None
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["day-first", "month-first"] | None = None
    date_format: str | None = None
    nulls: Collection[str] = ()
    keep_spaces: bool = False
