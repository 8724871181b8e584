"""What every store must do, request by request."""

import queue
import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, permutations

import attrs
import pytest
from msgspec.structs import replace

from cassorm.engine.url import parse_options, parse_url
from cassorm.exc import SchemaError, StoreError
from cassorm.limits import MAX_ENTITY_BYTES, MAX_ID_BYTES
from cassorm.store.embedded import EmbeddedStore
from cassorm.store.options import Options
from cassorm.store.requests import (
    FIRST_WRITE,
    Browse,
    CreateSchema,
    Decide,
    DeleteEntry,
    DeleteRow,
    DropSchema,
    NoReply,
    PutEntry,
    PutIntent,
    PutRow,
    ReadCatalog,
    ReadRecords,
    ReadRows,
    RetireRecord,
    Row,
    Scan,
    SetIntent,
    Slice,
    SwapCatalog,
    SwapRow,
    Write,
)
from cassorm_tests.store.asking import ask, ask_all, entries, intent_time, read, state, write

ODD_TEXTS = [
    "'; DROP TABLE x; --",
    'a"b\\',
    "nul\0inside",
    "%s ? :x {t}",
    " \t\r\n",
    "é😀\u2028\uffff",
    "007",
]


def fresh():
    return uuid.uuid4().hex


@pytest.fixture(scope="module", params=["memory", "file", "cassandra"])
def store(request, tmp_path_factory):
    if request.param == "cassandra":
        from cassorm.store.cassandra import CassandraStore

        url = parse_url(request.getfixturevalue("cassandra_url")).set(database=f"contract_{fresh()}")
        store = CassandraStore(parse_options(url, {"replication_factor": 1, "timeout": 60}))
    else:
        path = str(tmp_path_factory.mktemp("contract") / "store.db")
        store = EmbeddedStore(Options(path=path if request.param == "file" else None))
    ask(store, CreateSchema())
    yield store
    if request.param == "cassandra":
        store.raw(f"DROP KEYSPACE {store.options.keyspace}", ())
    store.close()


@pytest.fixture(params=["entity", "claim"])
def key(request):
    return fresh() if request.param == "entity" else fresh().encode()


@pytest.fixture
def partition():
    return fresh().encode()


def intend(store, key, version, intent=b"intent", type=None):
    """Set an intent on a row that has this version, and return its write time."""
    assert ask(store, SetIntent(key, version, version and version.encode(), intent, type)) is True
    return intent_time(store, key)


def scan(store, type, limit, **part):
    rows, cursor = [], None
    while True:
        page, cursor = ask(store, Scan(type, limit, cursor, **part))
        assert len(page) <= limit
        rows += page
        if cursor is None:
            return rows


class TestRows:
    def test_every_column_comes_back_and_the_next_write_replaces_them_all(self, store):
        maps = {"a": "1", "b": ""}, {"c": "2"}, {"d": "[]"}, {"e": "{}"}
        row = Row(fresh(), "v1", b"\0\xff", "T", "1.0", "2", "use", 1_700_000_000_123, *maps)
        write(store, PutRow(row, FIRST_WRITE))
        assert read(store, row.key) == row
        assert ask(store, SwapRow(Row(row.key, "v2"), "v1", b"\0\xff")) is True
        assert read(store, row.key) == Row(row.key, "v2")

    def test_empty_is_not_null(self, store):
        row = Row(fresh(), "v", b"", "T", "", "", "", 0, {"": ""})
        write(store, PutRow(row, FIRST_WRITE))
        assert read(store, row.key) == row
        assert ask(store, SwapRow(row, "v", None)) is False

    def test_claims_and_entities_are_apart_and_missing_rows_are_left_out(self, store):
        name = fresh()
        rows = {key: state(key, "v1") for key in (name, name.encode())}
        write(store, *(PutRow(row, FIRST_WRITE) for row in rows.values()))
        assert ask(store, ReadRows([fresh(), *rows, name, fresh().encode()])) == rows

    @pytest.mark.parametrize("text", ODD_TEXTS)
    def test_text_stays_text(self, store, text):
        row = Row(text, text, b"m", text, text, text, text, -1, *[{text: text}] * 4)
        assert ask(store, SwapRow(row, None, None)) is True
        assert ask(store, SwapRow(row, text, b"m")) is True
        assert read(store, text) == row
        assert scan(store, text, 5) == [row]
        assert ask(store, SwapCatalog(text, None, text)) is True
        assert ask(store, ReadCatalog())[text] == text

    def test_ids_differ_by_any_character(self, store):
        name = fresh()
        keys = [name + end for end in ("", "a", "A", " ", "\0", "é", "e\u0301")]
        keys.append(name.ljust(MAX_ID_BYTES, "x"))
        rows = {key: state(key, f"v{number}") for number, key in enumerate(keys)}
        write(store, *(PutRow(row, FIRST_WRITE) for row in rows.values()))
        assert ask(store, ReadRows(keys)) == rows

    def test_ten_thousand_rows_of_a_kibibyte(self, store):
        rows = {key: state(key, "v1", props={"text": key * 32}) for key in (fresh() for _ in range(10_000))}
        write(store, *(PutRow(row, FIRST_WRITE) for row in rows.values()))
        assert ask(store, ReadRows(list(rows))) == rows

    def test_the_largest_row_by_every_path(self, store):
        key, props = fresh(), {"text": "x" * MAX_ENTITY_BYTES}
        write(store, PutRow(state(key, "v1", props=props), FIRST_WRITE))
        assert ask(store, SwapRow(state(key, "v2", props=props), "v1", b"v1")) is True
        time = intend(store, key, "v2", b"i" * MAX_ENTITY_BYTES)
        assert len(read(store, key).intent) == MAX_ENTITY_BYTES
        write(store, PutRow(state(key, "v3", props=props), time))
        assert read(store, key) == state(key, "v3", props=props)


class TestConditions:
    @pytest.mark.parametrize(
        "base", [(None, None), ("v1", None), (None, b"v1"), ("v0", b"v1"), ("v1", b"v0")]
    )
    def test_another_base_changes_nothing(self, store, key, base):
        assert ask(store, SwapRow(state(key, "v1"), None, None)) is True
        assert ask(store, SwapRow(state(key, "v2"), *base)) is False
        assert ask(store, SetIntent(key, *base, b"intent")) is False
        assert read(store, key) == state(key, "v1")

    def test_a_missing_row_has_no_version(self, store, key):
        assert ask(store, SwapRow(state(key, "v2"), "v1", b"v1")) is False
        assert ask(store, SetIntent(key, "v1", b"v1", b"intent")) is False
        assert read(store, key) is None

    def test_a_row_from_polygene_has_no_meta(self, store):
        key = fresh()
        write(store, PutRow(Row(key, "v1", type="Thing"), 5))
        assert ask(store, SwapRow(state(key, "v2"), "v1", None)) is True

    def test_an_intent_keeps_the_state_and_blocks_others(self, store, key):
        write(store, PutRow(state(key, "v1"), FIRST_WRITE))
        intend(store, key, "v1")
        assert ask(store, SetIntent(key, "v1", b"v1", b"other")) is False
        assert ask(store, SwapRow(state(key, "v2"), "v1", b"v1")) is False
        assert read(store, key) == state(key, "v1", intent=b"intent")

    def test_an_intent_makes_a_missing_row_visible(self, store):
        key, type = fresh(), fresh()
        intend(store, key, None, type=type)
        assert read(store, key) == Row(key, type=type, intent=b"intent")
        assert [(row.key, row.intent) for row in scan(store, type, 5)] == [(key, b"intent")]

    def test_a_swap_never_writes_an_intent(self, store, key):
        assert ask(store, SwapRow(state(key, "v1", intent=b"stale"), None, None)) is True
        assert read(store, key) == state(key, "v1")

    def test_a_row_of_nulls_is_no_row(self, store, key):
        write(store, PutRow(state(key, "v1"), FIRST_WRITE))
        assert ask(store, SwapRow(Row(key), "v1", b"v1")) is True
        write(store, PutRow(state(key, "v1"), FIRST_WRITE))
        assert read(store, key) is None

    def test_at_most_one_contender_wins(self, store, key):
        swaps = [SwapRow(state(key, f"v{number}"), None, None) for number in range(4)]
        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(lambda swap: store.execute([swap])[0], swaps))
        ask(store, SetIntent(key, "none", None, b"finishes any undecided swap"))
        stored = read(store, key)
        assert stored in [swap.row for swap in swaps]
        for swap, reply in zip(swaps, replies, strict=True):
            assert isinstance(reply, NoReply) or reply is (swap.row == stored)


class TestTimestamps:
    def test_an_apply_replaces_its_intent_and_ballots_rise(self, store, key):
        version, times = None, []
        for following in ("v1", "v2", "v3", "v4"):
            times.append(intend(store, key, version))
            write(store, PutRow(state(key, following, intent=b"intent"), times[-1]))
            assert read(store, key) == state(key, following)
            version = following
        assert FIRST_WRITE < times[0] < times[1] < times[2] < times[3]

    def test_a_write_just_before_an_intent_leaves_it(self, store, key):
        write(store, PutRow(state(key, "v1"), intend(store, key, None) - 1))
        assert read(store, key) == state(key, "v1", intent=b"intent")

    def test_a_late_apply_undoes_nothing(self, store, key):
        apply = PutRow(state(key, "v1"), intend(store, key, None))
        write(store, apply)
        assert ask(store, SwapRow(state(key, "v2"), "v1", b"v1")) is True
        write(store, apply)
        assert read(store, key) == state(key, "v2")

    def test_a_late_apply_leaves_a_newer_intent(self, store, key):
        apply = PutRow(state(key, "v1"), intend(store, key, None))
        write(store, apply)
        time = intend(store, key, "v1", b"newer")
        write(store, apply)
        assert read(store, key) == state(key, "v1", intent=b"newer")
        assert intent_time(store, key) == time

    def test_a_late_apply_does_not_bring_back_a_deleted_row(self, store, key):
        apply = PutRow(state(key, "v1"), intend(store, key, None))
        write(store, apply)
        write(store, DeleteRow(key, intend(store, key, "v1")))
        write(store, apply)
        assert read(store, key) is None

    def test_a_late_delete_leaves_the_next_insert(self, store):
        key = fresh()
        write(store, PutRow(state(key, "v1"), FIRST_WRITE))
        delete = DeleteRow(key, intend(store, key, "v1"))
        write(store, delete)
        time = intend(store, key, None, b"insert", "Other")
        write(store, delete)
        assert read(store, key) == Row(key, type="Other", intent=b"insert")
        write(store, PutRow(state(key, "v2"), time))
        write(store, delete)
        assert read(store, key) == state(key, "v2")

    def test_a_first_intent_is_applied_at_the_first_timestamp(self, store):
        key = fresh()
        write(store, PutIntent(key, b"intent", "Thing"))
        assert read(store, key) == Row(key, type="Thing", intent=b"intent")
        assert intent_time(store, key) == FIRST_WRITE
        assert ask(store, SwapRow(state(key, "v1"), None, None)) is False
        write(store, PutRow(state(key, "v1"), FIRST_WRITE))
        write(store, PutIntent(key, b"intent", "Thing"))
        assert read(store, key) == state(key, "v1")

    @pytest.mark.parametrize("move", ["aborted", "changed", "intended", "deleted"])
    def test_first_writes_do_nothing_once_the_row_has_moved_on(self, store, move):
        key = fresh()
        firsts = PutIntent(key, b"first", "Thing"), PutRow(state(key, "v1"), FIRST_WRITE)
        write(store, DeleteRow(key, FIRST_WRITE) if move == "aborted" else firsts[1])
        expected = None
        if move == "changed":
            assert ask(store, SwapRow(expected := state(key, "v2"), "v1", b"v1")) is True
        elif move == "intended":
            intend(store, key, "v1")
            expected = state(key, "v1", intent=b"intent")
        elif move == "deleted":
            write(store, DeleteRow(key, intend(store, key, "v1")))
        for first in firsts:
            write(store, first)
            assert read(store, key) == expected

    @pytest.mark.parametrize(("deleted", "survivor"), [(5, "v2"), (15, "v2"), (20, None), (25, None)])
    def test_plain_writes_end_alike_in_any_order(self, store, deleted, survivor):
        for order in permutations(range(3)):
            apart, together = fresh(), fresh()
            for key, batches in ((apart, [[step] for step in order]), (together, [order])):
                steps = PutRow(state(key, "v1"), 10), PutRow(state(key, "v2"), 20), DeleteRow(key, deleted)
                for batch in batches:
                    write(store, *(steps[step] for step in batch))
                assert read(store, key) == (survivor and state(key, survivor))


class TestEntries:
    def test_the_last_write_wins_and_a_deletion_wins_a_tie(self, store, partition):
        rng, winners = random.Random(1), {}
        for _ in range(40):
            mutations = []
            for _ in range(rng.randint(1, 12)):
                key, time, value = (
                    bytes([rng.randrange(60)]),
                    rng.randint(1, 4),
                    rng.choice([b"a", b"b", b""]),
                )
                put = PutEntry(partition, key, value, time)
                mutations.append(put if value else DeleteEntry(partition, key, time))
                winners[key] = max(winners.get(key, ()), (time, not value, value))
            write(store, *mutations)
            assert entries(store, partition) == sorted(
                (key, won[2]) for key, won in winners.items() if won[2]
            )

    @pytest.mark.parametrize("reverse", [False, True])
    def test_a_slice_is_half_open_and_in_byte_order(self, store, partition, reverse):
        keys = [b"\0", b"\0\0", b"a", b"a\0", b"ab", b"\x7f", b"\x80", b"\xff", b"\xff\xff"]
        write(store, *(PutEntry(partition, key, key + b"!", 1) for key in keys))
        for start, end in [
            (b"", b"\xff" * 3),
            (b"a", b"\x80"),
            (b"\0\0", b"a\0"),
            (b"a", b"a"),
            (b"b", b"a"),
        ]:
            for limit in (1, 3, 100):
                found = sorted(((key, key + b"!") for key in keys if start <= key < end), reverse=reverse)
                expected = {partition: found[:limit]} if found else {}
                assert ask(store, Slice([partition], start, end, limit, reverse)) == expected

    def test_the_limit_is_for_each_partition(self, store, partition):
        sizes = {partition + bytes([size]): size for size in (0, 1, 2, 5)}
        write(store, *(PutEntry(p, bytes([n]), b"", 1) for p, size in sizes.items() for n in range(size)))
        found = ask(store, Slice(list(sizes), b"", b"\xff", 2, reverse=True))
        assert [found.get(p) for p in sizes] == [
            None,
            [(b"\0", b"")],
            [(b"\1", b""), (b"\0", b"")],
            [(b"\4", b""), (b"\3", b"")],
        ]

    def test_a_slice_is_not_cut_at_a_page(self, store, partition):
        expected = [(number.to_bytes(2), b"s") for number in range(6000)]
        write(store, *(PutEntry(partition, key, value, 1) for key, value in expected))
        assert entries(store, partition) == expected


class TestRecords:
    @pytest.mark.parametrize("committed", [True, False])
    def test_the_first_decision_stands(self, store, committed):
        transaction, undecided = fresh().encode(), fresh().encode()
        assert ask(store, Decide(transaction, committed)) is True
        assert ask(store, Decide(transaction, committed)) is False
        assert ask(store, Decide(transaction, not committed)) is False
        records = ask(store, ReadRecords([undecided, transaction]))
        assert list(records) == [transaction]
        assert records[transaction] is committed

    @pytest.mark.parametrize("committed", [True, False])
    def test_a_retired_record_still_decides(self, store, committed):
        transaction = fresh().encode()
        ask(store, Decide(transaction, committed))
        write(store, RetireRecord(transaction, committed))
        assert ask(store, Decide(transaction, not committed)) is False
        assert ask(store, ReadRecords([transaction])) == {transaction: committed}


class TestScans:
    @pytest.mark.parametrize(("parts", "limit"), [(1, 1000), (1, 7), (1, 30), (3, 4), (64, 2)])
    def test_the_parts_hold_each_row_of_the_type_once(self, store, parts, limit):
        type = fresh()
        rows = [state(fresh(), "v1", type=type) for _ in range(32)]
        write(store, *(PutRow(row, FIRST_WRITE) for row in rows))
        write(store, DeleteRow(rows.pop().key, 2), PutRow(replace(rows.pop(), type=type.upper() + "X"), 2))
        found = [row for part in range(parts) for row in scan(store, type, limit, part=part, parts=parts)]
        assert sorted(found, key=lambda row: row.key) == sorted(rows, key=lambda row: row.key)

    def test_a_span_has_the_rows_between_two_lasting_positions_in_order(self, store):
        type = fresh()
        rows = [state(fresh() + "é" * n, "v1", type=type) for n in range(12)]
        write(store, *(PutRow(row, FIRST_WRITE) for row in rows))
        everything = scan(store, type, 5, span=(1 - 2**63, 2**63 - 1))
        positions = [position for position, _ in everything]
        assert positions == sorted(positions)
        assert sorted(row.key for _, row in everything) == sorted(row.key for row in rows)
        write(store, *(PutRow(row, 2) for row in reversed(rows)))
        assert scan(store, type, 2, span=(positions[3], positions[8])) == everything[3:9]
        assert scan(store, type, 2, span=(positions[3] + 1, positions[8] - 1)) == everything[4:8]
        assert scan(store, type, 2, span=(positions[3], positions[3])) == everything[3:4]

    def test_an_id_that_is_deleted_and_inserted_again_is_not_met_twice(self, store):
        type = fresh()
        keys = [fresh() for _ in range(5)]
        write(store, *(PutRow(state(key, "v1", type=type), FIRST_WRITE) for key in keys))
        first, cursor = ask(store, Scan(type, 2))
        write(store, *(DeleteRow(row.key, 2) for row in first))
        write(store, *(PutRow(row, 3) for row in first))
        rest, _ = ask(store, Scan(type, 100, cursor))
        assert sorted(row.key for row in first + rest) == sorted(keys)


def test_the_catalog_changes_only_from_the_value_given(store):
    name = fresh()
    steps = [("a", "b", False), (None, "a", True), (None, "b", False), ("b", "c", False), ("a", "c", True)]
    for old, new, applies in steps:
        assert ask(store, SwapCatalog(name, old, new)) is applies
    assert ask(store, ReadCatalog())[name] == "c"


class TestWaves:
    def test_replies_are_in_order(self, store, key, partition):
        wave = [
            Decide(partition, True),
            ReadRows([fresh()]),
            SetIntent(key, "v", b"v", b"i"),
            Scan(fresh(), 1),
        ]
        assert store.execute(wave) == [True, {}, False, ([], None)]

    def test_empty_requests(self, store):
        assert store.execute([]) == []
        wave = [Write([]), ReadRows([]), ReadRecords([]), Slice([], b"", b"z", 1)]
        assert store.execute(wave) == [None, {}, {}, {}]

    def test_submit_calls_back_even_after_close(self, store, key):
        replies = queue.SimpleQueue()
        store.close()
        for wave, expected in [
            ([SwapRow(state(key, "v1"), None, None)], [True]),
            ([ReadRows([key])], [{key: state(key, "v1")}]),
            ([], []),
        ]:
            store.submit(wave, replies.put)
            assert replies.get(timeout=60) == expected

    def test_close_keeps_the_data(self, store, key):
        write(store, PutRow(state(key, "v1"), FIRST_WRITE))
        store.close()
        store.close()
        assert read(store, key) == state(key, "v1")

    def test_a_stronger_consistency_is_the_same_data(self, store, key):
        write(store.with_consistency("ALL"), PutRow(state(key, "v1"), FIRST_WRITE))
        assert read(store, key) == read(store.with_consistency("ALL"), key) == state(key, "v1")

    def test_raw_statements_take_parameters(self, store):
        key = fresh() + "'"
        write(store, PutRow(state(key, "v1"), FIRST_WRITE))
        names, rows = store.raw("SELECT type, version FROM entitystore WHERE id = ?", (key,))
        assert (list(names), list(rows)) == (["type", "version"], [("Thing", "v1")])
        with pytest.raises(StoreError, match="SELEKT"):
            store.raw("SELEKT 1", ())


def test_the_schema_is_missing_until_created_and_after_it_is_dropped(store):
    def assert_missing():
        for request in requests:
            with pytest.raises(SchemaError, match="create_all"):
                ask(other, request)

    key = fresh()
    requests = [
        Write([PutRow(state(key, "v1"), FIRST_WRITE)]),
        Write([PutEntry(b"p", b"k", b"s", 1)]),
        ReadRows([key]),
        ReadRows([b"claim"]),
        SwapRow(state(key, "v2"), "v1", b"v1"),
        SetIntent(b"claim", None, None, b"intent"),
        Decide(b"transaction", True),
        ReadRecords([b"transaction"]),
        Slice([b"p"], b"", b"z", 1),
        Scan("Thing", 1),
        ReadCatalog(),
        SwapCatalog("name", None, "value"),
    ]
    write(store, PutRow(state(key, "kept"), FIRST_WRITE))
    other = type(store)(attrs.evolve(store.options, table="select"))
    try:
        assert_missing()
        assert ask(other, DropSchema()) is None
        assert ask(other, CreateSchema()) is None
        assert read(other, key) is None
        ask_all(other, requests[:2])
        assert ask(other, CreateSchema()) is None
        assert read(other, key) == state(key, "v1")
        assert ask(other, DropSchema()) is None
        assert_missing()
    finally:
        other.close()
    assert read(store, key) == state(key, "kept")


def browse(store, table, parts=1):
    items = []
    for part in range(parts):
        cursor = None
        while True:
            page, cursor = ask(store, Browse(table, 7 if parts == 1 else 1000, cursor, part, parts))
            assert len(page) <= 7 or parts > 1
            items += page
            if cursor is None:
                break
    return items


@pytest.mark.parametrize("parts", [1, 3])
def test_browsing_gives_all_that_a_table_holds_once(store, parts):
    ask(store, DropSchema())
    ask(store, CreateSchema())
    ids, claims = [fresh() for _ in range(20)], [fresh().encode() for _ in range(20)]
    stored = [(partition, bytes([n]), b"state") for partition in claims[:3] for n in range(6)]
    write(store, *[PutRow(state(key, "1"), 5) for key in ids[1:] + claims[1:]])
    write(store, *[PutEntry(*entry, 5) for entry in stored], RetireRecord(b"retired", True))
    write(store, DeleteRow(ids.pop(), 6), DeleteRow(claims.pop(), 6), DeleteEntry(*stored.pop()[:2], 6))
    ask_all(store, [SetIntent(key, None, None, b"intent") for key in (ids[0], claims[0])])
    ask_all(store, [Decide(b"committed", True), Decide(b"aborted", False)])

    for table, keys in ("entities", ids), ("claims", claims):
        rows = browse(store, table, parts)
        assert sorted(row.key for row in rows) == sorted(keys)
        assert all(replace(row, intent_time=None) == read(store, row.key) for row in rows)
    found = browse(store, "entries", parts)
    assert sorted(found) == sorted(stored)
    assert len(list(groupby(found, lambda entry: entry[0]))) == 3
    assert dict(browse(store, "records", parts)) == {b"committed": False, b"aborted": True, b"retired": True}
