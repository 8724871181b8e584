"""What grows with the number of entities, and what does not. Each size has tables of its own."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from sqlalchemy import select

from cassorm import Mapped, Session, bulk_load, create_all, create_engine, field, sessionmaker
from cassorm_tests.benchmarks.models import Stocked, in_session, library_of, values
from cassorm_tests.benchmarks.timing import Library, Work, measure

PAGE = 50
DEPTHS = {"first": 0, "middle": 0.5, "last": 0.99}


class Ranked(Stocked):
    rank: Mapped[int] = field(index=True)


def engine_for(url, size):
    return create_engine(url, table=f"scale_{size}")


def load(engine, size):
    create_all(engine, [Ranked])
    return bulk_load(engine, (Ranked(**values(number)) for number in range(size)))


def stream(engine, size, *order):
    with Session(engine) as session:
        return sum(
            1 for _ in session.scalars(select(Ranked).order_by(*order).execution_options(yield_per=1000))
        )


def stream_in_order(engine, size):
    return stream(engine, size, Ranked.rank)


def alone(job, url, size):
    """In a process of its own, so that the peak of memory is the job's. A spawned one has its parent's."""
    engine = engine_for(url, size)
    started = time.perf_counter()
    done = job(engine, size)
    engine.dispose()
    assert done == size, f"{job.__name__} handled {done:,} of {size:,} entities"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{size / (time.perf_counter() - started):,.0f} a second, {peak / 1e6:.0f} MB"


def cursor_at(engine, statement, rank):
    """Page to a depth in large steps, as a cursor marks a position and not a page."""
    cursor, passed = None, 0
    while passed < rank:
        size = min(rank - passed, 10_000)
        with Session(engine) as session:
            cursor = session.paginate(statement, size, cursor).next
        passed += size
    return cursor


def run(url, rounds, sizes):
    print(f"| work | {' | '.join(f'{size:,} entities' for size in sizes)} |")
    print("|---" * (1 + len(sizes)) + "|")
    for name, job in [
        ("bulk_load", load),
        ("yield_per, by scan", stream),
        ("yield_per, by index", stream_in_order),
    ]:
        cells = []
        for size in sizes:
            with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
                cells.append(process.submit(alone, job, url, size).result())
        print(f"| {' | '.join([name, *cells])} |", flush=True)

    statement, ways = select(Ranked).order_by(Ranked.rank), {}
    engines = {size: engine_for(url, size) for size in sizes}
    for size, engine in engines.items():
        for depth, share in DEPTHS.items():
            rank = int(size * share)
            cursor = cursor_at(engine, statement, rank)

            def page(session, serial, cursor=cursor, rank=rank):
                return [each.rank - rank for each in session.paginate(statement, PAGE, cursor).items]

            ways[Library(f"{depth} {size}", library_of(engine).sent)] = in_session(sessionmaker(engine), page)
    costs = measure(Work("a page", ways, list(range(PAGE)), 30), rounds)
    for engine in engines.values():
        engine.dispose()
    for depth in DEPTHS:
        found = [costs[f"{depth} {size}"] for size in sizes]
        cells = [f"{cost.seconds * 1e6:,.0f} µs, {cost.requests:.0f} requests" for cost in found]
        print(f"| {' | '.join([f'a page of {PAGE}, {depth}', *cells])} |")
