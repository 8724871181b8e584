"""What actors do. Few keys and few values, so that they collide."""

from cassorm.protocol.commits.changes import ClaimChange
from cassorm.protocol.commits.transaction import reserve
from cassorm.protocol.indexes.walk import IndexRange
from cassorm.protocol.layout import KEYS_END
from cassorm.protocol.recovery.settle import new_age
from cassorm_tests.protocol.accounts import ACCOUNT, BY_BALANCE, BY_GROUP, BY_TAG, MEMO, claim_on

EMAILS = ("x", "y", "z")
LOCKS = (b"L1", b"L2")


def _keys(actor, count):
    keys = actor.world.keys
    return actor.rng.sample(keys, min(count, len(keys)))


def _some(actor, count):
    """Up to `count` existing rows, now and then among them one under a generated id."""
    keys = _keys(actor, count)
    generated = [key for key in actor.known if isinstance(key, str) and key.startswith("new-")]
    if generated and actor.rng.random() < 0.5:
        keys[0] = actor.rng.choice(generated)
    rows = yield from actor.bases(keys)
    return [rows[key] for key in keys if key in rows]


def _values(actor):
    rng = actor.rng
    name = rng.choice(("group", "group", "balance", "tags"))
    return {name: rng.choice(("", "p", "q", "pq")) if name == "tags" else rng.randrange(3)}


def update(actor):
    for row in (yield from _some(actor, 1)):
        yield from actor.commit([actor.update(row, **_values(actor))])


def transfer(actor, by_record=False):
    rows = yield from _some(actor, actor.rng.choice((2, 2, 3)))
    if len(rows) > 1 and int(rows[0].props["balance"]) >= len(rows):
        amounts = [1 - len(rows), 1, 1]
        changes = [
            actor.update(row, **_values(actor) | {"balance": int(row.props["balance"]) + amount})
            for row, amount in zip(rows, amounts, strict=False)
        ]
        changes[0].guarded = by_record
        yield from actor.commit(changes)


def guarded_transfer(actor):
    return transfer(actor, by_record=True)


def insert_fresh(actor):
    yield from actor.commit([actor.insert(**_values(actor))])


def insert_chosen(actor):
    type_name = MEMO.type_name if actor.rng.random() < 0.15 else ACCOUNT
    yield from actor.commit([actor.insert(*_keys(actor, 1), type=type_name, **_values(actor))])


def insert_with_update(actor):
    for row in (yield from _some(actor, 1)):
        yield from actor.commit([actor.insert(**_values(actor)), actor.update(row, **_values(actor))])


def delete(actor):
    if rows := (yield from _some(actor, actor.rng.choice((1, 1, 2)))):
        yield from actor.commit([actor.delete(rows[0]), *(actor.update(row) for row in rows[1:])])


def delete_and_insert_again(actor):
    for row in (yield from _some(actor, 1)):
        if (yield from actor.commit([actor.delete(row)])):
            actor.begin()
            yield from actor.commit([actor.insert(row.key, **_values(actor))])


def sign_up(actor):
    key = actor.rng.choice((None, *actor.world.keys))
    yield from actor.commit([actor.insert(key, email=actor.rng.choice(EMAILS))])


def change_email(actor):
    for row in (yield from _some(actor, 1)):
        yield from actor.commit([actor.update(row, email=actor.rng.choice((None, *EMAILS)))])


def swap_emails(actor):
    rows = yield from _some(actor, 2)
    emails = [row.props.get("email") for row in reversed(rows)]
    if len(set(emails)) == 2 and all(row.type == ACCOUNT for row in rows):
        yield from actor.commit([actor.update(row, email=to) for row, to in zip(rows, emails, strict=True)])


def look_up_email(actor):
    for claim in (yield from actor.read([claim_on(actor.rng.choice(EMAILS))])).values():
        yield from actor.read([claim.owner])


def lock_or_unlock(actor):
    """Bare claims, as `UniquenessConstraint` takes and gives them."""
    if actor.locks:
        keys, holder = actor.locks.pop()
        yield from actor.commit([], [ClaimChange(key, "lock", holder, None).assume_free() for key in keys])
    else:
        keys, holder = actor.rng.sample(LOCKS, actor.rng.choice((1, 2))), actor.stamp
        locks = [ClaimChange(key, "lock", None, holder).assume_free() for key in keys]
        if (yield from actor.commit([], locks)):
            actor.locks.append((keys, holder))


def guard(actor):
    if rows := (yield from _some(actor, actor.rng.choice((1, 2)))):
        yield from actor.commit([actor.guard(rows[0]), *(actor.update(row) for row in rows[1:])])


def insist(actor):
    """A transaction that has lost too often, and reserves its rows."""
    keys, age = _keys(actor, actor.rng.choice((1, 2))), new_age(actor.client) - (10**6 << 10)
    reservation = yield from reserve(actor.client, keys, age)
    rows = yield from actor.read(keys)
    withdraws_first = actor.rng.random() < 0.5
    if reservation and withdraws_first:
        yield from reservation.withdraw()
    yield from actor.commit([actor.update(row, **_values(actor)) for row in rows.values()], age=age)
    if reservation and not withdraws_first:
        yield from reservation.withdraw()


def read(actor):
    for key in _keys(actor, 3):
        yield from actor.read([key])


def read_together(actor):
    yield from actor.read(_keys(actor, 3))


def query(actor):
    """By an index that is built, else by a scan. Returns the ids."""
    rng, catalog = actor.rng, actor.client.catalog
    yield from catalog.renew()
    indexes = [index for index in actor.layout.indexes if index.id in catalog.built(ACCOUNT)]
    page = rng.choice((1, 2, 100, 100))
    if not indexes or rng.random() < 0.2:
        group = rng.choice(("0", "1", "012"))
        return (
            yield from actor.scan(
                lambda row: row.props["group"] in group, page=page, parts=rng.choice((1, 2))
            )
        )
    index = rng.choice(indexes)
    if index is BY_TAG:
        span = IndexRange([index], rng.choice(([b"p"], [b"q"], [b"p", b"q"])))
    else:
        ranges = (b"\0", b"\5"), (b"\5", KEYS_END)
        if index is not BY_BALANCE:
            ranges = (b"\0", b"\1"), (b"\1", b"\2"), (b"\1", KEYS_END)
        span = IndexRange([index], (b"",), *rng.choice(((b"", KEYS_END), *ranges)), rng.random() < 0.3)
    pages = 1 if len(span.leads) == 1 and rng.random() < 0.3 else None
    return (yield from actor.walk(span, rows=rng.random() < 0.5, page=page, pages=pages))


def write_skew(actor):
    """Read all, and write one."""
    actor.make_serializable()
    keys = _keys(actor, 3)
    row = (yield from actor.read(keys)).get(keys[0])
    yield from actor.commit([actor.update(row, **_values(actor)) if row else actor.insert(keys[0])])


def phantom(actor):
    """Search, and write a row that the search may not have found."""
    actor.make_serializable()
    yield from query(actor)
    rows = (yield from _some(actor, 1)) if actor.rng.random() < 0.5 else []
    values = {"group": actor.rng.randrange(2), "tags": "pq"}
    yield from actor.commit([actor.update(rows[0], **values) if rows else actor.insert(**values)])


def report(actor):
    """A serializable transaction that only reads."""
    actor.make_serializable()
    yield from actor.rng.choice((read, query))(actor)
    yield from actor.commit([])


def take_and_pass_on(actor):
    """Join group 2 if it is empty, then hand the place to another row. A search must never find it empty."""
    actor.make_serializable()
    if (yield from actor.walk(IndexRange([BY_GROUP], (b"",), b"\2", b"\3"), rows=False)):
        return
    first, second = _keys(actor, 2)
    yield from actor.commit([actor.update((yield from actor.read([first]))[first], group=2)])
    actor.begin()
    rows = yield from actor.read([first, second])
    yield from actor.commit([actor.update(rows[first], group=0), actor.update(rows[second], group=2)])


def vacate(actor):
    rows = yield from actor.read(actor.world.keys)
    yield from actor.commit(
        [actor.update(row, group=0) for row in rows.values() if row.props["group"] == "2"]
    )


def contend(actor):
    """Ask for the one value that all the others ask for too."""
    key = actor.rng.choice((None, f"id-of-{actor.name}"))
    changes = [actor.insert(key, email="wanted"), actor.insert(email="wanted too")]
    yield from actor.commit(actor.rng.choice((changes, changes[::-1], changes[:1])))
