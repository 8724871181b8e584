"""Reading a scan's next page before it is asked for, against a server that answers when it is told to."""

from cassorm.store.cassandra.ahead import are_eager_scans, scan_ahead
from cassorm.store.requests import NoReply, ReadRows, Scan


class Server:
    def __init__(self):
        self.asked, self.replies, self.connected = [], [], True

    def submit(self, wave, done):
        self.asked.append((*wave, done))

    def try_now(self, wave, done):
        if self.connected:
            self.submit(wave, done)
        return self.connected

    def scan(self, *wave):
        scan_ahead(wave, self.replies.append, self.submit, self.try_now)

    def waiting(self):
        return [(scan.part, scan.cursor, scan.limit) for scan, _ in self.asked]

    def answer(self, reply, at=0):
        self.asked.pop(at)[1]([reply])

    def cursor(self):
        return self.replies[-1][0][1]


def eager(cursor=None, part=0, limit=10):
    return Scan("T", limit, cursor, part, 2, eager=True)


def started():
    server = Server()
    server.scan(eager())
    server.answer((["a"], b"1"))
    return server


def test_only_waves_of_eager_scans_are_read_ahead():
    assert are_eager_scans([eager(), eager(part=1)])
    for wave in ([], [eager(), Scan("T", 1)], [eager(), ReadRows(["a"])]):
        assert not are_eager_scans(wave)


def test_a_scan_is_never_more_than_one_page_ahead():
    server = started()
    assert server.waiting() == [(0, b"1", 10)]
    server.answer((["b"], b"2"))
    assert server.waiting() == []
    server.scan(eager(server.cursor()))
    assert server.waiting() == [(0, b"2", 10)]
    server.scan(eager(server.cursor()))
    server.answer((["c"], None))
    assert server.replies == [[(["a"], b"1")], [(["b"], b"2")], [(["c"], None)]]
    assert server.waiting() == []


def test_a_part_does_not_wait_for_the_others():
    server = Server()
    server.scan(eager(part=0), eager(part=1))
    server.answer((["b"], b"1"), at=1)
    assert (server.waiting(), server.replies) == ([(0, None, 10), (1, b"1", 10)], [])
    server.answer((["a"], None))
    assert server.replies == [[(["a"], None), (["b"], b"1")]]


def test_a_page_that_failed_is_asked_for_anew():
    server, failure = started(), NoReply("lost")
    request = eager(server.cursor())
    server.answer(failure)
    server.scan(request)
    assert (server.replies[-1], server.waiting()) == ([failure], [])
    server.scan(request)
    server.answer((["b"], None))
    assert server.replies[-1] == [(["b"], None)]


def test_a_page_read_ahead_goes_to_no_other_scan_and_exceeds_no_limit():
    server = started()
    cursor = server.cursor()
    server.answer((["early"], None))
    server.scan(eager(bytes(cursor)))
    server.scan(eager(cursor, limit=9))
    assert (server.waiting(), len(server.replies)) == ([(0, b"1", 10), (0, b"1", 9)], 1)


def test_reading_ahead_opens_no_connection():
    server = Server()
    server.scan(eager())
    server.connected = False
    server.answer((["a"], b"1"))
    assert server.waiting() == []
    server.scan(eager(server.cursor()))
    assert server.waiting() == [(0, b"1", 10)]
