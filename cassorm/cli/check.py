"""`cassorm check`: compare the rows with the indexes and claims."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from cassorm.cli.options import echo_json, json_option, models_option, opened, progress_bars, url_option

if TYPE_CHECKING:
    from cassorm.maintenance.findings import Report
    from cassorm.model.mapping.mapper import Mapper

_SHOWN = 10
_CORRECT = "Correct the entities that are named."
_REMEDIES = {
    "unreadable row": _CORRECT,
    "duplicate": _CORRECT,
    "dangling reference": "Correct the references, or clear optional ones with `repair --clear-dangling`.",
}


@click.command()
@url_option()
@models_option
@json_option
def check(url: str, models: list[Mapper], as_json: bool) -> None:
    """Compare the rows with the indexes and unique values.

    Safe while the store is in use. Exits with 1 if there are faults.
    """
    from cassorm.maintenance import commands

    with opened(url) as engine, progress_bars() as progress:
        report = commands.check(engine, [mapper.cls for mapper in models], progress=progress)
    conclude(report, as_json)


def conclude(report: Report, as_json: bool) -> None:
    """Print a report, and exit with its status."""
    from cassorm.maintenance.findings import FAULTS

    if as_json:
        echo_json(report)
    else:
        for kind, count in sorted(report.found.items(), key=lambda item: item[0] not in FAULTS):
            mended = f", {report.mended[kind]:,} mended" if kind in report.mended else ""
            click.echo(f"{'Fault' if kind in FAULTS else 'Note'}: {kind} ({count:,}{mended})")
            for finding in [each for each in report.findings if each.kind == kind][:_SHOWN]:
                click.echo(f"  {str(finding).removeprefix(f'{kind}: ')}")
            if count > _SHOWN:
                click.echo(f"  and {count - _SHOWN:,} more")
        counts = ", ".join(
            f"{report.examined.get(name, 0):,} {name}" for name in ("entities", "entries", "claims")
        )
        verdict = (
            f"Faults: {report.faults:,}. {_remedies(report)}"
            if report.faults
            else "No faults remain."
            if report.mended
            else "No faults."
        )
        click.echo(f"Examined {counts}. {verdict}")
    sys.exit(1 if report.faults else 0)


def _remedies(report: Report) -> str:
    from cassorm.maintenance.findings import FAULTS

    left = [
        kind for kind, count in report.found.items() if kind in FAULTS and count > report.mended.get(kind, 0)
    ]
    return " ".join(dict.fromkeys(_REMEDIES.get(kind, "Run `cassorm repair`.") for kind in left))
