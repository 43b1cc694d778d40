import asyncio
import gc
import json
from datetime import timedelta

import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

import dbqueue
from dbqueue.otel import instrument


class Traces:
    def __init__(self):
        self.provider, self._exporter = TracerProvider(), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = self.provider.get_tracer("test").start_as_current_span

    def __getitem__(self, name):
        return [span for span in self._exporter.get_finished_spans() if span.name == name]


@pytest.fixture
def traces():
    return Traces()


def test_a_request_its_job_and_the_jobs_own_spans_are_one_trace(app, engine, work, traces):
    for _ in range(2):
        instrument(app, tracer_provider=traces.provider)

    @app.job(name="mail", queue="high")
    def mail(to: str):
        with traces.span("smtp"):
            return baggage.get_baggage("tenant")

    token = context.attach(baggage.set_baggage("tenant", "acme"))
    with traces.span("request"):
        ref = mail.enqueue(engine, "private")
    context.detach(token)
    work(app)

    names = ["request", "send high", "process high", "smtp"]
    [request], [send], [process], [smtp] = (traces[name] for name in names)
    parents = [span.parent.span_id for span in (send, process, smtp)]
    assert parents == [span.context.span_id for span in (request, send, process)]
    assert [link.context.span_id for link in process.links] == [send.context.span_id]
    assert (send.kind, process.kind) == (SpanKind.PRODUCER, SpanKind.CONSUMER)
    for span, operation in [(send, "send"), (process, "process")]:
        assert span.attributes["messaging.operation.type"] == operation
        assert span.attributes["messaging.destination.name"] == "high"
        assert span.attributes["messaging.message.id"] == str(ref.id)
        assert "private" not in span.to_json()
    assert app.get(engine, ref).result == "acme"


def test_async_jobs_that_overlap_keep_their_own_traces(app, engine, work, traces):
    instrument(app, tracer_provider=traces.provider, same_trace=False)
    together = asyncio.Barrier(3)

    @app.job(name="fetch")
    async def fetch():
        await together.wait()
        with traces.span(f"inside {dbqueue.current().id}"):
            pass

    app.enqueue_all(engine, [fetch.call()] * 3)
    work(app)
    sends = {span.attributes["messaging.message.id"]: span for span in traces["send default"]}
    assert len(traces["process default"]) == 3
    for process in traces["process default"]:
        id = process.attributes["messaging.message.id"]
        assert traces[f"inside {id}"][0].parent.span_id == process.context.span_id
        assert process.parent is None
        assert process.links[0].context.span_id == sends[id].context.span_id


def test_an_error_marks_the_span_and_a_snooze_does_not(app, engine, work, traces):
    instrument(app, tracer_provider=traces.provider)

    @app.job(name="stumble", retry=dbqueue.Retry(attempts=1))
    def stumble(snooze: bool):
        raise dbqueue.Snooze(3600) if snooze else KeyError("x")

    stumble.set(queue="a").enqueue(engine, False)
    stumble.set(queue="b").enqueue(engine, True)
    work(app)
    [failed], [snoozed] = traces["process a"], traces["process b"]
    assert failed.status.status_code == StatusCode.ERROR
    assert failed.attributes["error.type"] == "KeyError"
    assert snoozed.status.status_code == StatusCode.UNSET


def test_a_plain_insert_can_carry_a_trace_and_a_malformed_one_does_no_harm(app, sql, work, traces):
    instrument(app, tracer_provider=traces.provider)
    app.job(name="ping")(lambda: None)
    good = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    for headers in [good, {"traceparent": "junk", "baggage": 1}, [1], None]:
        meta = json.dumps({"_trace": headers})
        sql("INSERT INTO dbqueue.jobs (name, meta) VALUES ('ping', %s)", [meta])
    work(app)
    assert sql("SELECT state FROM dbqueue.finished_jobs") == [("succeeded",)] * 4
    linked = [span.context.trace_id for span in traces["process default"] if span.links]
    assert linked == [int("ab" * 16, 16)]


def test_a_schedules_jobs_do_not_join_the_trace_that_added_it(app, engine, work, traces):
    instrument(app, tracer_provider=traces.provider)
    ping = app.job(name="ping")(lambda: None)
    with traces.span("request"):
        app.schedules(engine).add("daily", timedelta(days=1), ping.call())
    app.schedules(engine).run("daily")
    work(app)
    assert traces["process default"][0].parent is None


def test_the_span_of_an_enqueue_that_fails_still_ends(app, engine, traces):
    instrument(app, tracer_provider=traces.provider)
    ping = app.job(name="ping")(lambda text: None)
    with pytest.raises(dbqueue.WrongValue):
        ping.enqueue(engine, "x" * 2**21)
    gc.collect()
    [send] = traces["send default"]
    assert "messaging.message.id" not in send.attributes
