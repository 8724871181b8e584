import pytest

CLEAN = """\
id,full_name,age,balance,joined,seen,active,club
007,"Ann, Jr",34,1234.50,2024-03-25,2024-03-25T13:05:00,true,01
b2,Zoë,1200,-0.25,2023-01-02,2023-01-02T08:00:00,false,
"""
FIELDS = CLEAN.splitlines()[0].split(",")
EXPECTED = [
    ["007", "Ann, Jr", 34, "1234.50", "2024-03-25", "2024-03-25T13:05", True, "01"],
    ["b2", "Zoë", 1200, "-0.25", "2023-01-02", "2023-01-02T08:00", False, None],
]
GERMAN = """\ufeffsep=;\r
Mitglieder 2024;;;;;;;;\r
;;;;;;;;\r
ID;Full Name ;AGE;Balance;Joined;Seen;Active;Club ID;\r
007;Ann, Jr;34;1.234,50;25.03.2024;25.03.2024 13:05;1;01;\r
\r
b2;Zoë;1.200;\u22120,25;2.1.2023;02.01.2023 08:00;0;;\r
;;;;;;;;\r
"""
AMERICAN = """\
Name:, "Rowers"
id, fullName, age, balance, joined, seen, active, club
007, "Ann, Jr", 34.0, "1,234.50", "March 25, 2024", 3/25/2024 1:05 PM, Yes, 01
b2, Zoë , "1,200", (0.25), 2-Jan-2023, 1/2/2023 8:00 AM, FALSE,"""


def values(store, fields=FIELDS):
    return [[record[name] for name in fields] for record in store.records()]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, []),
        (GERMAN, []),
        (AMERICAN, []),
        (CLEAN.replace("\n", "\r"), []),
        (GERMAN.replace(";", "\t").replace("1.234", "1\u00a0234"), []),
        (GERMAN.replace(";", "^"), ["--separator", "^"]),
        (GERMAN[1:].encode("utf-16"), ["--encoding", "utf-16"]),
        (CLEAN.encode("cp1252"), ["--encoding", "cp1252"]),
        (CLEAN.replace("full_name", "Namn"), ["--column", "namn=full_name"]),
        (CLEAN.replace("\n", ",note\n"), ["--ignore", "Note"]),
        (CLEAN.replace("false,", "false,n/a"), ["--null", "n/a"]),
        (CLEAN + "Total,,1234,1234.25,,,,\n", ["--last-line", "3"]),
        ("a,b,c,d,e,f,g,h\n" + CLEAN, ["--header-line", "2"]),
        (CLEAN.replace("2023-01-02,", "02/01/23,"), ["--date-format", "%d/%m/%y"]),
        (CLEAN.replace("2023-01-02,", "02/01/2023,"), ["--date-order", "day-first"]),
        (CLEAN.replace("2023-01-02,", "2023/01/02,"), ["--date-order", "day-first"]),
    ],
    ids=range(16),
)
def test_a_file_as_people_save_it_gives_the_clean_result(local, content, options):
    local.load(content, "--type", "Rower", *options)
    assert values(local) == EXPECTED


def test_csv_reaches_either_store(store):
    store.load(GERMAN, "--type", "Rower", name="Rowers.CSV")
    assert values(store) == EXPECTED


@pytest.mark.parametrize(
    ("content", "parts"),
    [
        ("full_name;balance\nA;1.234\n", ["line 2, column 2 (balance)", "--decimal point for 1.234", "1234"]),
        ("full_name;age\nA;1,000\n", ["line 2, column 2 (age)", "--decimal comma"]),
        ("full_name;balance\nA;1,5\nB;1.5\nC;1.234\n", ["line 4", "--decimal"]),
        (
            "full_name,joined\nA,01/02/2024\n",
            ["line 2, column 2 (joined)", "--date-order day-first for 2024-02-01"],
        ),
        ("full_name,joined\nA,13/1/2024\nB,1/13/2024\nC,1/2/2024\n", ["line 4", "--date-order"]),
        ('full_name,age\n"A\nB",1\nC,-1\n', ["line 4, column 2 (age): 'age' must be >= 0"]),
        ("full_name,email\nA,a@x\nB,A@X\n", ["line 3, column 2 (email)", "also on line 2"]),
        ("id,full_name\n,A\n", ["line 2, column 1 (id): The id is empty"]),
        ("id,full_name\n1,\n", ["line 2, column 2 (full_name)", "required"]),
        ("id,age\n1,2\n", ["No column is full_name", "--column"]),
        ("full_name,aeg\nA,1\n", ["line 1, column 2 (aeg)", "is it age?", "--ignore 'aeg'"]),
        ("full_name,age,Age\nA,1,2\n", ["column 3 (Age): Column 2 is age too"]),
        ("full_name,balance\nA,12,5\n", ["line 2, column 3: '5' is under no heading"]),
        ("full_name,age\nA,1\nB", ["line 3", "1 of the header's 2"]),
        ('full_name,age\n"A,1\nB,2\n', ["line 2: The row is not CSV"]),
        ("full_name,age\nA,1\nTotal,1\n", ["line 3, column 1", "--last-line 2"]),
        ("A,1\nfull_name,age\nB,2\n", ["line 1", "--header-line 2"]),
        ("id,full_name\n1,A\nid,full_name\n", ["line 3: This is the header again"]),
        ("A,1\n", ["No row at the top names a field of Rower"]),
        ("", ["No row at the top"]),
        (CLEAN.encode("cp1252"), ["not utf-8 text", "--encoding"]),
    ],
)
def test_a_doubt_or_a_fault_is_named(local, content, parts):
    message = local.refusal(content, "--type", "Rower", name="rowers.csv")
    assert [part for part in parts if part not in message] == [], message


@pytest.mark.parametrize(
    ("field", "text", "expected"),
    [
        ("text", "007", "007"),
        ("text", "=1+1", "=1+1"),
        ("text", "", None),
        ("whole", "1'234'567", 1234567),
        ("whole", "12-", -12),
        ("whole", "9" * 40, "9" * 40),
        ("real", "1,5E-3", 0.0015),
        ("real", "0,125", 0.125),
        ("real", "-inf", "-Infinity"),
        ("exact", "-1.234.567,10", "-1234567.10"),
        ("exact", "1234.567", "1234.567"),
        ("rank", "senior", "SENIOR"),
        ("rank", "jr", "JUNIOR"),
        ("rights", "3", 3),
        ("clock", "1:05 pm", "13:05"),
        ("span", "26:30:00", "PT26H30M"),
        ("day", "2024-01-31 00:00:00", "2024-01-31"),
        ("day", "5/5/2024", "2024-05-05"),
        ("moment", "Wed, 31 Jan 2024 10:00:00 +0100", "2024-01-31T10:00+01:00"),
        ("moment", "2024-01-31 10:00 GMT+3", "2024-01-31T10:00+03:00"),
        ("moment", "2024-01-31 10:00:00 UTC", "2024-01-31T10:00:00Z"),
        ("moment", "2024-01-31T10:00+01:00[Europe/Paris]", "2024-01-31T10:00+01:00[Europe/Paris]"),
        ("spot", '{"city": "Lund"}', {"city": "Lund", "rent": None}),
        ("crew", '["cox:1", 2]', [{"$key": "cox:1"}, {"$key": "2"}]),
    ],
)
def test_a_cell_is_read_by_its_field(local, field, text, expected):
    local.load(f"id\t{field}\ns\t{text}\n", "--type", "Sampler")
    assert values(local, [field]) == [[expected]]


@pytest.mark.parametrize(
    ("field", "text", "reason"),
    [
        ("whole", "1.5", "not a whole number"),
        ("whole", "1.23457E+11", "rounded by a spreadsheet"),
        ("exact", "n/a", "--null 'n/a'"),
        ("exact", "NaN", "not a number"),
        ("exact", "1,23,4", "not a number"),
        ("exact", "12 34", "not a number"),
        ("day", "45322", "a number, not a date"),
        ("day", "31/01/24", "--date-format"),
        ("day", "Jan 2024", "not a whole date"),
        ("day", "2024/13/01", "not a whole date"),
        ("day", "2024-01-31 10:00", "time of day"),
        ("moment", "2024-01-31 10:00 CST", "not a whole date"),
        ("moment", "2024-01-31 13.05", "not a whole date"),
        ("rank", "boss", "JUNIOR or SENIOR"),
        ("span", "1:30", "1:30:00"),
        ("reals", "1 2", "in JSON"),
    ],
)
def test_a_cell_is_never_guessed_at(local, field, text, reason):
    message = local.refusal(f"id\t{field}\ns\t{text}\n", "--type", "Sampler")
    assert f"line 2, column 2 ({field})" in message and reason in message


def test_options_settle_what_the_file_does_not(local):
    text = "id;full_name;balance;joined\n1; A ;1.234;1/2/2024\ntotal;B;;\n"
    options = ["--decimal", "comma", "--date-order", "month-first", "--keep-spaces", "--last-line", "3"]
    local.load(text, "--type", "Rower", *options)
    assert values(local, ["full_name", "balance", "joined"]) == [
        [" A ", "1234", "2024-01-02"],
        ["B", "0", None],
    ]
    assert "does not fit --decimal comma" in local.refusal(CLEAN, "--type", "Rower", "--decimal", "comma")


def test_faults_are_listed_together_up_to_a_limit(local):
    message = local.refusal("full_name,age\n" + "A,x\n" * 100, "--type", "Rower")
    assert message.count("is not a number") == 20


@pytest.mark.parametrize(
    ("options", "reason"),
    [([], "Give --type"), (["--encoding", "hex"], "no encoding"), (["--separator", ";;"], "one character")],
)
def test_a_wrong_option_is_explained(local, options, reason):
    assert reason in local.refusal(CLEAN, *options)
