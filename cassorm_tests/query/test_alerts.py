import datetime as dt
import importlib.util
import itertools
import random
import sys
from pathlib import Path

import pytest

from cassorm import create_all, create_engine

START = dt.datetime(2025, 1, 1, tzinfo=dt.UTC)


@pytest.fixture(scope="module")
def example():
    spec = importlib.util.spec_from_file_location(
        "alerts", Path(__file__).parents[2] / "docs/examples/alerts.py"
    )
    module = sys.modules["alerts"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    yield module
    del sys.modules["alerts"]


def test_the_example_runs(example, capsys):
    example.main()
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0], lines[-1]) == ("10 urgent alerts", "deleted 45, leaving 15")
    assert lines[1].startswith("00:56 host-1, 00:50 host-0")


def test_every_combination_of_criteria_without_a_scan(example, engine, url):
    strict = create_engine(url, scans="raise")
    create_all(strict, [example.Alert])
    dao, rng = example.Alerts(strict), random.Random(4)
    alerts = [
        example.Alert(
            topic=rng.choice("aab"),
            origin=rng.choice("xxy"),
            severity=rng.choice(list(example.Severity)),
            state=rng.choice(list(example.State)),
            time=START + dt.timedelta(minutes=rng.randrange(40)),
        )
        for _ in range(120)
    ]
    dao.add(alerts)
    since, before = START + dt.timedelta(minutes=5), START + dt.timedelta(minutes=35)
    choices = {
        "topic": ("a", lambda alert: alert.topic == "a"),
        "origin": ("x", lambda alert: alert.origin == "x"),
        "severities": (tuple(example.Severity)[1:], lambda alert: alert.severity >= 2),
        "state": (example.State.OPEN, lambda alert: alert.state is example.State.OPEN),
        "since": (since, lambda alert: alert.time >= since),
        "before": (before, lambda alert: alert.time < before),
    }
    combinations = [names for n in range(7) for names in itertools.combinations(choices, n)]

    def case(names):
        found = [alert for alert in alerts if all(choices[name][1](alert) for name in names)]
        found.sort(key=lambda alert: (alert.time, alert.id), reverse=True)
        return example.Criteria(**{name: choices[name][0] for name in names}), [alert.id for alert in found]

    for criteria, expected in map(case, combinations):
        assert expected
        assert dao.count(criteria) == len(expected)
        assert [alert.id for alert in dao.find(criteria)] == expected
        pages = [dao.page(criteria, 17)]
        while pages[-1].next:
            pages.append(dao.page(criteria, 17, pages[-1].next))
        assert [alert.id for page in pages for alert in page.items] == expected
    for names in reversed(combinations):
        criteria, expected = case(names)
        assert dao.delete(criteria) == len(expected)
        alerts = [alert for alert in alerts if alert.id not in expected]
    assert dao.count(example.Criteria()) == 0
    strict.dispose()
