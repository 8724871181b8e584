"""Closed-loop bank transfers, in commits a second, beside a ScalarDB program that does the same."""

import asyncio
import json
import math
import random
import subprocess
import time

from sqlalchemy import func, select

from cassorm import Entity, Mapped, Session, bulk_load, create_all
from cassorm.asyncio import AsyncEngine, async_sessionmaker
from cassorm.engine.dialect import database_of

ACCOUNTS, OPENING_BALANCE = 10_000, 1000


class Account(Entity):
    balance: Mapped[int]


async def drive(engine, ids, clients, width, seconds):
    """Each client is a task with a new session for each transfer. The clock stops at a drained queue."""
    sessions, deadline, commits = async_sessionmaker(engine), time.perf_counter() + seconds, 0

    async def client(rng):
        nonlocal commits
        while time.perf_counter() < deadline:
            chosen, amount = rng.sample(ids, width), rng.randrange(1, 100)

            async def transfer(session, chosen=chosen, amount=amount):
                payer, *payees = await session.get_many(Account, chosen)
                for payee in payees:
                    payer.balance -= amount
                    payee.balance += amount

            await sessions.run(transfer)
            commits += 1

    await asyncio.gather(*(client(random.Random()) for _ in range(clients)))
    database_of(engine.sync_engine).background.drain()
    return commits / (time.perf_counter() - deadline + seconds)


def scalardb_rate(program, options, clients, width, seconds):
    seconds = math.ceil(seconds)
    settings = {"threads": clients, "per-txn": width, "seconds": seconds, "accounts": ACCOUNTS}
    settings |= {"replication": options.replication_factor, "warmup": 2 * seconds}
    flags = [str(part) for name, value in settings.items() for part in (f"--{name}", value)]
    output = subprocess.run(
        [program, options.hosts[0], str(options.port), *flags], capture_output=True, check=True
    )
    return json.loads(output.stdout.splitlines()[-1])["commits_per_s"]


def run(engine, seconds, scalardb):
    create_all(engine, [Account])
    accounts = [Account(balance=OPENING_BALANCE) for _ in range(ACCOUNTS)]
    bulk_load(engine, accounts)
    ids, awaited = [account.id for account in accounts], AsyncEngine(engine)
    asyncio.run(drive(awaited, ids, 16, 2, 3 * seconds))
    print("| transfers | clients | cassorm | ScalarDB | times ScalarDB |\n" + "|---" * 5 + "|")
    for width in (2, 10):
        for clients in (1, 16):
            theirs = scalardb and scalardb_rate(
                scalardb, database_of(engine).options, clients, width, seconds
            )
            asyncio.run(drive(awaited, ids, 16, width, seconds))  # as ScalarDB's run warms up
            ours = asyncio.run(drive(awaited, ids, clients, width, seconds))
            compared = f"{theirs:,.0f} | {ours / theirs:.2f}" if theirs else " | "
            print(f"| among {width} | {clients} | {ours:,.0f} | {compared} |", flush=True)
    with Session(engine) as session:
        total = session.scalar(select(func.sum(Account.balance)))
    assert total == ACCOUNTS * OPENING_BALANCE, f"money was not conserved: {total:,}"
