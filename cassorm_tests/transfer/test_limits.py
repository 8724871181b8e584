"""Lines and cells far beyond what an entity may hold."""

import pytest

from cassorm import Entity
from cassorm.transfer import table


class Tally(Entity):
    total: int = 0


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("id,total\na," + "1" * 2_000_000, "more than 4000 digits"),
        ("id,total\na" + "," * table._MAX_LINE, "line 2: It is too long for one entity"),
        ('{"total":' + "[" * 1_000_000, "nested too deeply"),
        ('{"total":' + "1" * 2_000_000 + ".0}", "more than 4000 digits"),
    ],
    ids=["digits in a cell", "cells in a row", "nesting", "digits in JSON"],
)
def test_a_huge_line_gets_a_short_refusal(local, content, reason):
    local.models = __name__
    refusal = local.refusal(content, "--type", "Tally")
    assert reason in refusal and len(refusal) < 300
