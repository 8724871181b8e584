"""The example's answers are compared with what SQL says of the source file."""

import contextlib
import sqlite3
import subprocess
import sys
from pathlib import Path

from cassorm import create_engine
from cassorm.engine.dialect import database_of
from cassorm.protocol.reader import Reader

EXAMPLE = Path(__file__).resolve().parents[2] / "docs" / "examples" / "chinook.py"

ARTIST_OF_TRACK = "JOIN Track USING (TrackId) JOIN Album USING (AlbumId) JOIN Artist a USING (ArtistId)"
IN_2024 = "InvoiceDate >= '2024-01-01' AND InvoiceDate < '2025-01-01'"
QUESTIONS = {
    "Tracks": "SELECT count(*) FROM Track",
    "Jazz tracks": "SELECT count(*) FROM Track JOIN Genre g USING (GenreId) WHERE g.Name = 'Jazz'",
    "Tracks of five to six minutes": "SELECT count(*) FROM Track WHERE Milliseconds BETWEEN 3e5 AND 3.6e5",
    "Longest tracks": "SELECT Name FROM Track ORDER BY Milliseconds DESC LIMIT 3",
    "Albums by Queen": "SELECT Title FROM Album JOIN Artist USING (ArtistId) WHERE Name = 'Queen' ORDER BY 1",
    "Artists on the Grunge playlist": f"""
        SELECT DISTINCT a.Name FROM Playlist p JOIN PlaylistTrack USING (PlaylistId) {ARTIST_OF_TRACK}
        WHERE p.Name = 'Grunge' ORDER BY 1""",
    "Places on all playlists": "SELECT count(*) FROM PlaylistTrack",
    "Customers whom Jane supports": """
        SELECT count(*) FROM Customer JOIN Employee e ON SupportRepId = EmployeeId
        WHERE e.Email = 'jane@chinookcorp.com'""",
    "Customers in Brazil": "SELECT count(*) FROM Customer WHERE Country = 'Brazil'",
    "Who reports to the general manager": "SELECT LastName FROM Employee WHERE ReportsTo = 1 ORDER BY 1",
    "Latest invoices of customer 1": """
        SELECT InvoiceId FROM Invoice WHERE CustomerId = 1 ORDER BY InvoiceDate DESC LIMIT 3""",
    "Revenue in 2024": f"SELECT printf('%.2f', sum(Total)) FROM Invoice WHERE {IN_2024}",
    "Best sellers of 2024": f"""
        SELECT a.Name FROM Invoice JOIN InvoiceLine USING (InvoiceId) {ARTIST_OF_TRACK}
        WHERE {IN_2024} GROUP BY a.Name ORDER BY sum(Quantity) DESC, a.Name LIMIT 3""",
}


def run(*arguments):
    return subprocess.run([sys.executable, EXAMPLE, *arguments], capture_output=True, text=True, timeout=600)


def test_chinook_gives_sql_s_answers(url, shared_data):
    path = shared_data / "chinook.sqlite"
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as source:
        expected = [
            f"{question}: {'; '.join(str(value) for (value,) in source.execute(sql))}"
            for question, sql in QUESTIONS.items()
        ]
    first = run(path, "--url", url)
    assert first.stderr == ""
    # 15,607 rows, of which 8,715 are places on playlists.
    assert first.stdout.splitlines() == ["Stored 6,892 entities.", *expected]
    assert run(path, "--url", url).stdout.splitlines() == ["Stored 0 entities.", *expected]

    database = database_of(create_engine(url))
    with contextlib.closing(database):
        rows = database.run(Reader(database.client).rows(["album:1", "playlist:9", "customer:1"]))
    assert rows["album:1"].props["title"] == "For Those About To Rock We Salute You"
    assert rows["album:1"].assocs == {"artist": "artist:1"}
    assert rows["playlist:9"].manyassocs == {"tracks": "track:3402"}
    assert rows["customer:1"].namedassocs == {"contacts": '{"support":"employee:3"}'}


def test_a_missing_file_is_named(tmp_path):
    result = run(tmp_path / "none.sqlite")
    assert result.returncode == 1
    assert "none.sqlite cannot be read" in result.stderr
    assert list(tmp_path.iterdir()) == []
