"""Run many schedules of the simulator, or show one: python -m cassorm_tests.protocol.simulate --help"""

import sys
import time
import traceback
from collections import Counter

import click

from cassorm_tests.protocol.ledger import Violation
from cassorm_tests.protocol.scenarios import SCENARIOS, play


def story(world, failure):
    if failure is None:
        ending = "Every promise was kept."
    else:
        ending = (
            str(failure) if isinstance(failure, Violation) else "".join(traceback.format_exception(failure))
        )
    return f"{world.simulation.transcript()}\n{ending}"


@click.command()
@click.option("--schedules", type=click.IntRange(1), default=10_000, show_default=True)
@click.option("--seed", default=0, show_default=True, help="Of the first schedule; the others count up.")
@click.option("--replay", type=int, metavar="SEED", help="Print this one schedule's transcript.")
def main(schedules, seed, replay):
    """Check the protocol's promises under drawn interleavings and faults. Exits with 1 if one is broken."""
    if replay is not None:
        world, failure = play(replay)
        click.echo(story(world, failure))
        sys.exit(failure is not None)
    totals = Counter()
    for each in range(seed, seed + schedules):
        world, failure = play(each)
        commits, simulation = world.ledger.commits.values(), world.simulation
        totals.update(
            {
                "commits stored": len(world.ledger.stored),
                "refused": sum(commit.refused for commit in commits),
                "left in doubt": len(world.in_doubt),
                "requests unanswered": sum(process.unanswered for process in simulation.processes),
                "crashes": sum(not process.alive for process in simulation.processes),
                "restamped proposals": simulation.paxos.replays,
                "schedules failed": failure is not None,
            }
        )
        if failure:
            click.echo(f"--replay {each} ({SCENARIOS[each % len(SCENARIOS)].__name__}): {failure!r}")
    counts = ", ".join(f"{count:,} {name}" for name, count in totals.items())
    click.echo(f"{schedules:,} schedules in {time.process_time():.0f} CPU seconds: {counts}.")
    sys.exit(totals["schedules failed"] > 0)


if __name__ == "__main__":
    main()
