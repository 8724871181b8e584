"""The `cassorm` command as users run it: each subcommand is a process, and its output is checked."""

import csv
import datetime as dt
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from cassorm_tests.benchmarks.fields import values

ROOT = Path(__file__).resolve().parents[2]
BEFORE, AFTER = (f"cassorm_tests.benchmarks.{name}" for name in ("item_before", "item_after"))
PROGRAM = Path(sys.executable).with_name("cassorm")

# A process starts with its parent's peak of memory, so a small one stands between.
_METER = """
import resource, subprocess, sys, time
started = time.perf_counter()
with open(sys.argv[1], "wb") as output:
    status = subprocess.call(sys.argv[2:], stdout=output)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - started, used.ru_utime + used.ru_stime, peak)
sys.exit(status)
"""


def metered(output, *arguments):
    """Seconds, seconds of CPU and peak bytes. A failure raises."""
    command = [sys.executable, "-c", _METER, output, PROGRAM, *arguments]
    return [*map(float, subprocess.check_output(command, cwd=ROOT).split())]


def run(url, count):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lines, table, output = folder / "items.jsonl", folder / "items.csv", folder / "output"
        _write_files(lines, table, count)

        def cassorm(*arguments, models=BEFORE, table="items"):
            where = url.update_query_dict({"table": table}).render_as_string(hide_password=False)
            return metered(output, *arguments, "--url", where, "--models", models)

        def row(name, *arguments, **where):
            seconds, cpu, peak = cassorm(*arguments, **where)
            cells = (
                f"{seconds:,.1f}",
                f"{count / seconds:,.0f}",
                f"{cpu / count * 1e6:,.0f}",
                f"{peak / 1e6:.0f}",
            )
            print(f"| {' | '.join([name, *cells])} |", flush=True)
            return json.loads(output.read_bytes()) if "--json" in arguments else None

        print(f"| command, on {count:,} entities | seconds | a second | client µs for each | peak MB |")
        print("|---" * 5 + "|")
        cassorm("migrate", table="sheet")
        done = row("import of CSV, without ids", "import", table, "--type=Item", "--json", table="sheet")
        assert done["stored"] == count, done
        cassorm("migrate")
        done = row("import of JSON Lines, with ids", "import", lines, "--json")
        assert done["stored"] == count, done
        row("export", "export")
        _check_export(output, count)
        # No writer is running, so only the catalog's lease is waited for.
        done = row(
            "migrate: an index and a constraint", "migrate", "--request-life=0", "--json", models=AFTER
        )
        assert done["done"] and len(done["plan"]["steps"]) == 2, done
        for name in "check", "repair":
            done = row(name, name, "--json", models=AFTER)
            seen = [done["examined"][each] for each in ("entities", "entries", "claims")]
            assert not done["found"] and seen == [count, 2 * count, count], done
        (done,) = row("show", "show", "--json", models=AFTER)
        assert done["count"] == count and [each["state"] for each in done["structures"]] == ["built"] * 3, (
            done
        )
        starts = [metered(output, "--help") for _ in range(5)]
        assert "migrate" in output.read_text()
        seconds, _, peak = map(statistics.median, zip(*starts, strict=True))
        print(f"| --help | {seconds:.2f} | | | {peak / 1e6:.0f} |")


def _record(number):
    return {"$type": "Item", "id": f"{number:012}", **values(number), "$appversion": "1.0"}


def _write_files(lines, table, count):
    with lines.open("w") as text, table.open("w", newline="") as sheet:
        writer = csv.writer(sheet)
        writer.writerow(values(0))
        for number in range(count):
            writer.writerow(values(number).values())
            print(json.dumps(_record(number), default=dt.datetime.isoformat), file=text)


def _check_export(path, count):
    with path.open() as lines:
        for number, record in zip(range(count), map(json.loads, lines), strict=True):
            record["created"] = dt.datetime.fromisoformat(record["created"])
            assert record == _record(number), record
