"""The works of `mapping` on other inputs: narrow, wide, large, much indexed, async and threaded."""

import operator
import random
from concurrent.futures import ThreadPoolExecutor

import attrs
from sqlalchemy import select

from cassorm import Entity, Mapped, bulk_load, create_all, inspect, ref, relationship
from cassorm_tests.benchmarks import peers
from cassorm_tests.benchmarks.fields import GROUP, USUAL, Shape, values
from cassorm_tests.benchmarks.mapping import Bench, rivals
from cassorm_tests.benchmarks.models import Listed
from cassorm_tests.benchmarks.timing import Work, measure, report

THREADS = 8
_NOTE = random.Random(1).randbytes(64 * 1024).hex()  # a repeated character would be compressed away


def _narrow(number):
    return {name: value for name, value in values(number).items() if name in ("tag", "name", "stock")}


def _wide(number):
    return {f"{name}{copy or ''}": value for copy in range(6) for name, value in values(number).items()}


def _large(number):
    return values(number) | {"note": _NOTE[number * 101 % 100_000 :][: 10 * 1024]}


# With each, by how much its numbers of entities are divided.
SHAPES = {
    "3 fields": (Shape("Narrow", _narrow), 1),
    "60 fields": (Shape("Wide", _wide), 4),
    "10 KiB values": (Shape("Large", _large), 4),
    "five indexes": (Shape("Indexed", values, ("tag", "name", "rank", "views", "created")), 2),
}


class Shelf(Entity):
    items: Mapped[list[Listed]] = relationship()


def run(engine, rounds, only, rows):
    """A work is repeated a third as often as in `mapping`, as there are five times as many."""

    def bench_for(shape, share=1):
        count = max(rows // 4 // share // GROUP, 1) * GROUP
        return Bench(sides, shape, count, count // 5)

    def works():
        yield from _labelled("references", _references(usual))
        yield from _labelled("asyncio", _awaited(usual))
        yield from _labelled(f"{THREADS} threads", (_in_threads(pool, each) for each in _short(usual)))
        for label, (shape, share) in SHAPES.items():
            bench = benches[label] = bench_for(shape, share)
            all_works = [
                *bench.reads(),
                bench.async_gets(),
                *bench.queries(),
                *bench.updates(),
                *bench.inserts(),
            ]
            yield from _labelled(label, all_works)

    with rivals(engine) as sides, ThreadPoolExecutor(THREADS) as pool:
        usual = bench_for(USUAL)
        benches = {"10 fields": usual}
        report(works(), rounds, ["coodie"], only)
        print("\n| client µs for each entity loaded | cassorm | the driver | beyond the driver |")
        print("|---" * 4 + "|")
        for label, bench in benches.items():
            for work in _labelled(label, _loads(bench)):
                if not only or only in work.name:
                    ours, bare = (cost.cpu * 1e6 / GROUP for cost in measure(work, rounds).values())
                    print(f"| {work.name} | {ours:.1f} | {bare:.1f} | {ours - bare:.1f} |", flush=True)


def _labelled(label, works):
    for work in works:
        pair = dict(list(work.ways.items())[:2])
        yield Work(f"{label}: {work.name}", pair, work.answer, max(work.repeats // 3, 1))


def _short(bench):
    """The works that do not take up the whole store."""
    works = [*bench.reads(), *bench.queries(), next(bench.updates()), *bench.inserts()]
    return [work for work in works if work.repeats > 1]


def _in_threads(pool, work):
    """The time is that of one operation in each thread. Each serial is used once, so no two changes meet."""

    def spread(way):
        return lambda serial: list(pool.map(way, range(serial * THREADS, (serial + 1) * THREADS)))

    ways = {library: spread(way) for library, way in work.ways.items()}
    return attrs.evolve(work, ways=ways, answer=[work.answer] * THREADS, repeats=work.repeats // 2)


def _awaited(bench):
    """One task at a time, to set beside the blocking rows of `mapping`."""
    Document, Covered = bench.AsyncDocument, bench.Covered

    def work(name, answer, repeats, ours, coodie):
        async def in_session(serial):
            async with bench.async_sessions() as session:
                return await ours(session, serial)

        def awaiting(function):
            return lambda serial: bench.loop.run_until_complete(function(serial))

        return Work(name, {bench.ours: awaiting(in_session), bench.coodie: awaiting(coodie)}, answer, repeats)

    async def get(session, serial):
        return (await session.get(Listed, *bench.some(serial, 1))).city

    async def coodies_get(serial):
        return (await Document.get(id=bench.some(serial, 1)[0])).city

    async def query(session, serial):
        return len((await session.scalars(select(Covered).where(Covered.tag == bench.tag(serial)))).all())

    async def coodies_query(serial):
        return len(await Document.find(tag=bench.tag(serial)).all())

    async def change(session, serial):
        (await session.get(Listed, *bench.some(serial, 1))).stock += 1
        await session.commit()
        return True

    async def coodies_change(serial):
        found = await Document.get(id=bench.some(serial, 1)[0])
        update = Document.find(id=found.id).update
        return (await update(if_conditions={"stock": found.stock}, stock=found.stock + 1)).applied

    yield work("get", values(0)["city"], 300, get, coodies_get)
    yield work("100 by a covering index", GROUP, 40, query, coodies_query)
    yield work("read, change and commit one", True, 150, change, coodies_change)


def _references(bench):
    """coodie keeps a list of ids, and replaces it on the condition that it is unchanged."""
    ids = bench.shuffled[: len(bench.ids)]
    create_all(bench.engine, [Shelf])
    peers.Shelf.sync_table()
    with bench.sessions() as session:
        bulk_load(
            bench.engine, [Shelf(id=id, items=session.get_many(Listed, ids)) for id in ("read", "changed")]
        )
    for id in "read", "changed":
        peers.Shelf(id=id, items=ids).save()

    def coodies_load(serial):
        items = peers.Shelf.get(id="read").items
        found = {each.id: each for each in bench.Document.find(id__in=items).all()}
        return [found[id].id for id in items]

    def append(session, serial):
        session.get(Shelf, "changed").items.append(session.get(Listed, *bench.some(serial, 1)))
        session.commit()
        return True

    def append_by_ids(session, serial):
        shelf = session.get(Shelf, "changed")
        held = [ref(Listed, id) for id in inspect(shelf).ids["items"]]
        shelf.items = [*held, session.get(Listed, *bench.some(serial, 1))]
        session.commit()
        return True

    def coodies_append(serial):
        items, new = peers.Shelf.get(id="changed").items, bench.Document.get(id=bench.some(serial, 1)[0])
        update = peers.Shelf.find(id="changed").update
        return update(if_conditions={"items": items}, items=[*items, new.id]).applied

    yield bench.work(
        f"load a list of {len(ids):,}",
        ids,
        1,
        lambda session, n: [each.id for each in session.get(Shelf, "read").items],
        coodies_load,
    )
    yield bench.work(f"append to a list of {len(ids):,}", True, 15, append, coodies_append)
    yield bench.work("the same, assigning refs", True, 15, append_by_ids, coodies_append)


def _loads(bench):
    """The driver reads the typed table into tuples. cassorm may decode a field only when it is read."""
    get_many = list(bench.reads())[1]
    every_field = operator.attrgetter(*bench.shape.types)
    reading = bench.work(
        "get_many, with every field read",
        GROUP,
        get_many.repeats,
        lambda session, n: len(list(map(every_field, session.get_many(bench.Listed, bench.some(n, GROUP))))),
        None,
    )
    for work in get_many, reading:
        yield attrs.evolve(
            work, ways={bench.ours: work.ways[bench.ours], bench.bare: get_many.ways[bench.bare]}
        )
