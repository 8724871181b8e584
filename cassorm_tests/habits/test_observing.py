import asyncio
import logging

import pytest
from sqlalchemy import insert, select, update

import cassorm
from cassorm import Session
from cassorm.asyncio import AsyncEngine, AsyncSession
from cassorm.exc import NotUnique
from cassorm_tests.asyncio.models import Crew, Sailor


def work_with_secrets(engine):
    with Session(engine) as session:
        session.add(Sailor(id="secret-id", name="secret-name", crew=Crew()))
        session.commit()
        session.get(Sailor, "secret-absent")
        session.scalars(
            select(Sailor.id).where(Sailor.name.in_(["secret-filter"]), Sailor.crew.has(name="secret"))
        ).all()
        session.execute(update(Sailor).where(Sailor.home["city"] == "secret").values(name="secret-update"))
        session.execute(insert(Sailor), [{"name": "secret-name"}])
        with pytest.raises(NotUnique):
            session.commit()


@pytest.fixture
def log(caplog):
    """SQLAlchemy gives the logger a handler of its own, unless it has one."""
    logger = logging.getLogger("sqlalchemy.engine.Engine")
    logger.addHandler(quiet := logging.NullHandler())
    yield caplog
    logger.removeHandler(quiet)


def test_echo_has_a_line_for_each_operation_and_request_but_no_value(engine, log):
    work = engine.execution_options()
    Session(work).get(Crew, "unheard")
    assert log.messages == []
    work.echo = True
    work_with_secrets(work)
    operations = [line.split()[0] for line in log.messages if not line.startswith(" ")]
    assert operations == ["COMMIT", "GET", "SELECT", "UPDATE", "INSERT", "COMMIT"]
    assert log.messages[0] == "COMMIT insert 1 Sailor, insert 1 Crew [values hidden]"
    assert "  record the commit" in log.messages
    assert "secret" not in log.text


def test_echo_shows_values_when_asked_and_under_asyncio(log):
    engine = cassorm.create_engine("cassandra+embedded://", echo=True, hide_parameters=False)
    cassorm.create_all(engine, [])
    work_with_secrets(engine)
    assert all(value in log.text for value in ("secret-id", "secret-filter", "secret-update"))
    log.clear()
    asyncio.run(AsyncSession(AsyncEngine(engine)).get(Crew, "red"))
    assert log.messages == ["GET Crew ('red',)", "  read 1 row ['red']"]


def test_spans_nest_under_the_callers_and_hold_no_value(engine, monkeypatch):
    sdk = pytest.importorskip("opentelemetry.sdk.trace")
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = sdk.TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", provider)  # the setter works only once
    monkeypatch.setattr("cassorm.session.observing._tracer", cassorm.session.observing._tracer.__wrapped__)
    with provider.get_tracer("test").start_as_current_span("request") as request:
        work_with_secrets(engine)
        asyncio.run(AsyncSession(AsyncEngine(engine)).get(Crew, "secret"))
    *spans, _ = exporter.get_finished_spans()
    assert [span.name for span in spans] == ["commit", "get", "select", "update", "insert", "commit", "get"]
    assert {span.parent.span_id for span in spans} == {request.context.span_id}
    assert [span.attributes.get("error.type") for span in spans if not span.status.is_ok] == ["NotUnique"]
    assert spans[2].attributes["db.query.text"].startswith("SELECT")
    assert not any("secret" in span.to_json() for span in spans)
