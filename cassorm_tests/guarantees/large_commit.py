"""The largest commit allowed, beside readers: python -m cassorm_tests.guarantees.large_commit"""

import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import click
from sqlalchemy import func, select

from cassorm import Entity, Mapped, Session, create_all, create_engine, field
from cassorm.dev import LocalCluster
from cassorm.exc import Conflict
from cassorm.limits import MAX_COMMIT_ENTITIES
from cassorm.store.requests import Decide
from cassorm_tests.guarantees.wiretap import Wiretap


class Plot(Entity):
    number: Mapped[int] = field(index=True)
    season: Mapped[int]


def keep_reading(url, ids, level, done):
    """Once a read has shown a season, no later one may show an earlier."""
    engine, latest, reads = create_engine(url, timeout=60), 0, 0
    while not done.wait(0.05):
        with Session(engine, isolation_level=level) as session:
            number = random.randrange(len(ids))
            found = (
                session.get(Plot, ids[number]),
                session.scalar(select(Plot).filter_by(number=(number + 1) % len(ids))),
            )
            seasons = [latest, *(plot.season if plot else 0 for plot in found)]
            assert seasons == sorted(seasons), seasons
            latest, reads = seasons[-1], reads + 1
            with contextlib.suppress(Conflict):
                session.commit()
    engine.dispose()
    return reads


@click.command()
@click.option("--entities", type=click.IntRange(2), default=MAX_COMMIT_ENTITIES, show_default=True)
def main(entities):
    """Insert the entities in one commit and change them in another, on a local node."""
    with LocalCluster() as cluster, ThreadPoolExecutor() as pool:
        engine = create_engine(cluster.url, timeout=60)
        create_all(engine, [Plot])
        plots, done, tap = (
            [Plot(number=n, season=0) for n in range(entities)],
            threading.Event(),
            Wiretap(engine),
        )
        ids = [plot.id for plot in plots]
        readers = [
            pool.submit(keep_reading, cluster.url, ids, level, done) for level in (None, None, "SERIALIZABLE")
        ]
        try:
            with Session(engine) as session:
                session.add_all(plots)
                for season, verb in enumerate(["Inserted", "Changed"], 1):
                    for plot in plots:
                        plot.season = season
                    started = time.monotonic()
                    session.commit()
                    decisions = {
                        each.transaction for wave in tap.waves for each in wave if isinstance(each, Decide)
                    }
                    tap.waves.clear()
                    click.echo(f"{verb} {entities:,} in {time.monotonic() - started:.0f} s.")
                    assert len(decisions) == 1, "The commit was aborted and had to start again."
                assert session.scalar(select(func.count()).select_from(Plot).filter_by(season=2)) == entities
        finally:
            done.set()
        click.echo(f"Meanwhile {sum(each.result() for each in readers):,} readings saw no partial commit.")
        engine.dispose()


if __name__ == "__main__":
    main()
