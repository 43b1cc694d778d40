"""OpenTelemetry spans for enqueueing and running, by the conventions for messaging."""

import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING

from dbqueue.errors import Discard, Interrupted, SetupError, Snooze

try:
    from opentelemetry import context, propagate, trace
except ModuleNotFoundError as error:
    raise SetupError("Tracing needs an extra: pip install 'dbqueue[otel]'.") from error

if TYPE_CHECKING:
    from dbqueue.app import App
    from dbqueue.call import PendingJob
    from dbqueue.running.current import RunningJob

# In a job's meta: the headers that the propagators write, such as `traceparent`.
TRACE_KEY = "_trace"

_instrumented: "weakref.WeakSet[App]" = weakref.WeakSet()


def instrument(
    app: "App", *, tracer_provider: trace.TracerProvider | None = None, same_trace: bool = True
) -> None:
    """Trace the app's jobs. Call it where both the enqueuer and the worker import it.

    A job's span always links to the span that enqueued it. With `same_trace` it is its child too.
    """
    if app not in _instrumented:
        _instrumented.add(app)
        tracing = _Tracing(trace.get_tracer("dbqueue", tracer_provider=tracer_provider), same_trace)
        app.before_enqueue(tracing.start_sending)
        app.after_enqueue(tracing.end_sending)
        app.around_perform(tracing.process)


class _Tracing:
    def __init__(self, tracer: trace.Tracer, same_trace: bool) -> None:
        self._tracer = tracer
        self._same_trace = same_trace
        self._sending: dict[int, trace.Span] = {}

    def start_sending(self, job: "PendingJob") -> None:
        span = self._sending[id(job)] = self._tracer.start_span(
            f"send {job.queue}", kind=trace.SpanKind.PRODUCER, attributes=_attributes("send", job)
        )
        # No `after_enqueue` follows an insert that fails, or a call that is stored for later.
        weakref.finalize(job, self._end, id(job))
        headers: dict[str, str] = {}
        propagate.inject(headers, trace.set_span_in_context(span))
        if headers:
            job.meta[TRACE_KEY] = headers

    def end_sending(self, job: "PendingJob") -> None:
        if span := self._sending.get(id(job)):
            span.update_name(f"send {job.queue}")  # a later hook may have moved the job
            span.set_attributes(_attributes("send", job) | {"dbqueue.job.duplicate": job.duplicate})
            self._end(id(job))

    def _end(self, key: int) -> None:
        if span := self._sending.pop(key, None):
            span.end()

    def process(self, job: "RunningJob") -> Iterator[None]:
        sent_in = propagate.extract(_headers(job), context.Context())
        sender = trace.get_current_span(sent_in).get_span_context()
        span = self._tracer.start_span(
            f"process {job.queue}",
            context=sent_in if self._same_trace else context.Context(),
            kind=trace.SpanKind.CONSUMER,
            attributes=_attributes("process", job) | {"dbqueue.job.attempt": job.attempt},
            links=[trace.Link(sender)] if sender.is_valid else [],
        )
        token = context.attach(trace.set_span_in_context(span, sent_in))  # with the baggage
        try:
            yield
        except (Snooze, Discard, Interrupted) as signal:
            span.add_event(type(signal).__name__)  # these steer a job, and are no errors
            raise
        except BaseException as error:
            span.record_exception(error)
            span.set_attribute("error.type", type(error).__qualname__)
            span.set_status(trace.StatusCode.ERROR)
            raise
        finally:
            context.detach(token)
            span.end()


def _headers(job: "RunningJob") -> dict[str, str]:
    """A schedule's ticks do not belong to the trace of the request that once added it."""
    headers = job.meta.get(TRACE_KEY)
    if not isinstance(headers, dict) or job.scheduled_for is not None:
        return {}
    return {name: value for name, value in headers.items() if isinstance(value, str)}


def _attributes(operation: str, job: "PendingJob | RunningJob") -> dict[str, str | int]:
    known: dict[str, str | int] = {
        "messaging.system": "dbqueue",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": job.queue,
        "dbqueue.job.name": job.name,
    }
    return known if job.id is None else known | {"messaging.message.id": str(job.id)}
