"""A small bank over HTTP: sign-up with a unique e-mail address, transfers, and a paged listing.

    CASSORM_URL='cassandra://127.0.0.1/bank?replication_factor=1' uvicorn service:app --workers 2

It has no authentication, so keep it on the loopback interface.
"""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Body, FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse
from sqlalchemy import select

from cassorm import Entity, Mapped, asdict, exc, field
from cassorm.asyncio import AsyncSession, async_sessionmaker, create_all, create_async_engine

WELCOME_CENTS = 10_000
STATUSES = {exc.InvalidValue: 422, exc.LimitExceeded: 422, exc.Conflict: 409, exc.Unavailable: 503}


class Account(Entity):
    email: Mapped[str] = field(unique=True, index=True, convert=str.lower)
    cents: Mapped[int] = field(default=WELCOME_CENTS)


class Transfer(Entity, id_prefix="transfer:"):
    """The client chooses its id, so that a request that is sent twice pays once."""

    source: Mapped[str]
    target: Mapped[str]
    cents: Mapped[int]


engine = create_async_engine(os.environ.get("CASSORM_URL", "cassandra+embedded:///bank.db"))
sessions = async_sessionmaker(engine)


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    await create_all(engine)  # every worker may do this at once
    yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)


@app.exception_handler(exc.CassormError)
async def refuse(request: Request, error: exc.CassormError) -> JSONResponse:
    """Only the kind of error goes out: a message may name hosts and other people's ids."""
    return JSONResponse({"detail": type(error).__name__}, STATUSES.get(type(error), 500))


@app.post("/accounts", status_code=201)
async def sign_up(email: Annotated[str, Body(embed=True, pattern=r"^\S+@\S+$", max_length=254)]) -> Any:
    account = Account(email=email)
    try:
        async with sessions.begin() as session:
            session.add(account)
    except exc.NotUnique:
        raise HTTPException(409, "That e-mail address is taken.") from None
    return asdict(account)


@app.put("/transfers/{id}")
async def transfer(
    id: str, source: Annotated[str, Body()], target: Annotated[str, Body()], cents: Annotated[int, Body(gt=0)]
) -> Any:
    async def pay(session: AsyncSession) -> Transfer:
        payer, payee = await session.get_many(Account, [source, target])
        if done := await session.get(Transfer, id):
            return done
        if payer is None or payee is None:
            raise HTTPException(404, "There is no such account.")
        if payer.cents < cents:
            raise HTTPException(409, "The balance is too low.")
        payer.cents -= cents
        payee.cents += cents
        session.add(record := Transfer(id=id, source=source, target=target, cents=cents))
        return record

    try:
        return asdict(await sessions.run(pay))  # runs `pay` again if another request got in between
    except exc.NotUnique:  # a copy of this request has just paid
        return asdict(await sessions.run(pay))


@app.get("/accounts")
async def list_accounts(size: Annotated[int, Query(ge=1, le=200)] = 50, cursor: str | None = None) -> Any:
    async with sessions() as session:
        page = await session.paginate(select(Account).order_by(Account.email), size, cursor)
        return {"items": [asdict(account) for account in page], "next": page.next, "previous": page.previous}
