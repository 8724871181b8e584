"""The kinds of schedule. A seed picks one of them, its faults, and all that happens in it."""

import random

from cassorm.protocol.catalog.cache import LEASE
from cassorm.protocol.steps import Pause
from cassorm.testing.simulator import Faults
from cassorm_tests.protocol import jobs
from cassorm_tests.protocol.accounts import BY_BALANCE, BY_GROUP, BY_TAG, accounts
from cassorm_tests.protocol.world import MIGRATION_WAIT, World

_INDEXES = [(BY_GROUP,), (BY_BALANCE,), (BY_TAG,), (BY_GROUP, BY_BALANCE)]
_LIFE = [jobs.insert_chosen, jobs.insert_chosen, jobs.delete, jobs.delete, jobs.delete_and_insert_again]
_INSERTS = [jobs.insert_fresh, jobs.insert_with_update]
_UNIQUE = [jobs.sign_up, jobs.change_email, jobs.swap_emails, jobs.look_up_email]
_SERIALIZABLE = [jobs.write_skew, jobs.phantom, jobs.phantom, jobs.report]


def _mixture(name, choices, keys, indexes=_INDEXES):
    def scenario(rng, faults):
        world = World(rng, faults, rng.choice(indexes), rng.choice(keys.split()))
        yield world
        threads = rng.choice(((1, 1), (2,), (1, 1, 1), (2, 1), (3,), (2, 2), (2, 1, 1)))
        for process, count in zip("ABC", threads, strict=False):
            for actor in world.actors(process, count):
                actor.start(rng.choices(choices, k=rng.randint(2, 6)), rng.random() * 0.01)

    scenario.__name__ = name
    return scenario


hot_row = _mixture(
    "hot_row", [*[jobs.update] * 5, jobs.guard, jobs.insist, jobs.read], "a c", [(), (BY_BALANCE,)]
)
transfers = _mixture(
    "transfers",
    [*[jobs.guarded_transfer] * 3, jobs.update, jobs.update, jobs.read, jobs.read_together],
    "ac",
    [()],
)
joint = _mixture(
    "joint",
    [*[jobs.transfer] * 5, jobs.guarded_transfer, jobs.insert_with_update, jobs.update, jobs.read, jobs.read],
    "ac abc",
    [(), (), (BY_BALANCE,)],
)
lives = _mixture("lives", [*_LIFE, jobs.update, jobs.read, jobs.query], "c d", [(), (BY_GROUP,)])
unique = _mixture(
    "unique", [*_UNIQUE, *_UNIQUE, jobs.delete, *[jobs.lock_or_unlock] * 2], "abd", [(), (BY_GROUP,)]
)
queries = _mixture(
    "queries",
    [*[jobs.query] * 5, *[jobs.update] * 3, jobs.transfer, *_INSERTS, *_LIFE[1::2], jobs.guard],
    "ac",
)
serializable = _mixture("serializable", [*_SERIALIZABLE * 2, jobs.update, jobs.transfer, jobs.delete], "ac")
relay = _mixture("relay", [*[jobs.take_and_pass_on] * 2, jobs.vacate], "abc", [(BY_GROUP,)])
everything = _mixture(
    "everything",
    [
        *[jobs.update, jobs.transfer, jobs.guarded_transfer, jobs.guard, jobs.insist, jobs.query, jobs.read]
        * 2,
        *_LIFE,
        *_INSERTS,
        *_UNIQUE,
        *_SERIALIZABLE,
    ],
    "abcd",
)


def contest(rng, faults):
    world = World(rng, faults, (BY_GROUP,), "")
    yield world
    actors = [world.actors(name)[0] for name in "ABCD"[: rng.randint(2, 4)]]
    for actor in actors:
        actor.start([jobs.contend], rng.random() * 0.003)
    if world.is_calm:
        world.simulation.run()
        world.check_one_winner(actors)


def migration(rng, faults):
    """Old and new code write while an index is built. Old code's lone inserts would need the real wait."""
    world = World(rng, faults, (), rng.choice(("c", "cd")))
    yield world
    old, new = world.layout, accounts(rng.choice((BY_GROUP, BY_GROUP, BY_BALANCE)))
    writes = [*[jobs.update] * 4, *[jobs.insert_with_update] * 2, jobs.insert_chosen, jobs.delete]
    world.migrate(new)

    def wait(actor):
        ends = rng.choice((LEASE, MIGRATION_WAIT, MIGRATION_WAIT + 0.02))
        yield Pause(max(0, ends - actor.client.monotonic() + rng.uniform(-0.02, 0.02)))

    def connect(actor):
        yield from actor.client.catalog.load()

    for name, layout, choices in ("O", old, writes), ("N", new, [*writes, jobs.insert_fresh, jobs.query]):
        for actor in world.actors(name, rng.randint(1, 2), layout):
            work = rng.choices(choices, k=4)
            work.insert(rng.randint(0, 4), wait)
            actor.start([connect, *work, connect])


SCENARIOS = [
    hot_row,
    transfers,
    joint,
    lives,
    unique,
    queries,
    serializable,
    relay,
    everything,
    contest,
    migration,
]


def play(seed, scenario=None, faults=None):
    """Returns the world, and what went wrong in it if anything did."""
    rng = random.Random(seed)
    scenario = scenario or SCENARIOS[seed % len(SCENARIOS)]
    if faults is None:
        faults = Faults.draw(rng)
        if rng.random() < (0.6 if scenario is contest else 0.12):
            faults = Faults(tear=faults.tear, slow=faults.slow, server_skew=faults.server_skew)
    acts = scenario(rng, faults)
    world = next(acts)
    try:
        next(acts, None)
        world.finish()
    except Exception as failure:
        return world, failure
    return world, None
