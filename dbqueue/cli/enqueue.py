"""`dbqueue jobs enqueue`."""

from collections.abc import Iterable
from typing import IO, Any

import click
from sqlalchemy.orm import Session

from dbqueue.arguments import Unloaded
from dbqueue.call import Call
from dbqueue.cli.admin import Admin, connected
from dbqueue.cli.job_lines import JobLines, Request, read_args, read_options
from dbqueue.cli.options import F, shared_options
from dbqueue.cli.output import counted, json_option, progress_bar, say, show_json
from dbqueue.errors import Error, RowGone, UnknownJob, WrongValue, suggestion
from dbqueue.job import Job
from dbqueue.refs import JobRefs

# A file may spell each character of the arguments as an escape.
LINE_TO_ARGUMENTS = 8


def job_options(function: F) -> F:
    """Take them as `**flags`, for `pop_options`."""
    options = [
        click.option("--queue", metavar="QUEUE", help="[default: the job's own, or default]"),
        click.option("--priority", metavar="N", help="A smaller one runs first."),
        click.option("--tag", "tags", metavar="TAG", multiple=True, help="May be repeated."),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def pop_options(flags: dict[str, Any]) -> dict[str, Any]:
    given = {name: flags.pop(name, None) for name in ("queue", "priority", "wait", "run_at")}
    options = read_options(given | {"tags": list(flags.pop("tags")) or None})
    Call("any job", **options)  # so that a wrong flag is not blamed on a line of the file
    return options


@click.command()
@click.argument("name", metavar="[JOB]", required=False)
@click.argument("args", required=False)
@click.option(
    "--file",
    "-f",
    type=click.File(encoding="utf-8-sig", errors="surrogateescape"),
    help="JSON Lines, or - for standard input.",
)
@job_options
@click.option("--run-at", "--at", metavar="TIME", help="Like 2030-01-31T09:00Z.")
@click.option("--wait", "--in", metavar="DURATION", help="From now, like 90s or 2h.")
@json_option
@shared_options
def enqueue(
    name: str | None, args: str | None, file: IO[str] | None, as_json: bool, **flags: Any
) -> None:
    """Enqueue one job, or all of a file's or none.

    \b
    dbqueue jobs enqueue shop.jobs.ping '{"n": 1}'
    dbqueue jobs enqueue --file jobs.jsonl   # {"name": ..., "args": {...}}
    dbqueue jobs enqueue shop.jobs.ping --file args.jsonl   # {"n": 1}

    Where an app is named, the arguments are checked, and the job's queue, uniqueness and hooks
    apply. Without one, a job is treated as a plain SQL insert is.
    """
    if (name is None and file is None) or (args is not None and file is not None):
        raise click.UsageError("Give a job's name and its arguments, or --file.")
    options = pop_options(flags)
    with connected(flags) as admin:
        if file is None:
            request = Request(str(name), "{}" if args is None else read_args(args))
            refs = _insert(admin, [request], options)
        else:
            refs = _insert_file(admin, file, name, options)
    answers = [{"id": ref.id, "duplicate": ref.duplicate} for ref in refs]
    twins = sum(ref.duplicate for ref in refs)
    if as_json:
        show_json(answers[0] if file is None else answers)
    elif file is None:
        say(f"Job {refs[0].id} is waiting already." if twins else f"Enqueued job {refs[0].id}.")
    else:
        skipped = f" {counted(twins, 'line')} named a job that was waiting already."
        say(f"Enqueued {counted(len(refs) - twins)}.{skipped if twins else ''}")


def call_for(admin: Admin, session: Session, request: Request, defaults: dict[str, Any]) -> Call:
    """With the app, the very call that its own code would make."""
    if request.options.keys() & {"wait", "run_at"}:
        defaults = defaults | {"wait": None, "run_at": None}
    name, options = request.name.strip(), defaults | request.options
    if not admin.knows_jobs:
        call = Call(name, **options)
        call.packed = request.args
        return call
    declarations = admin.app.declarations
    if name not in declarations:
        raise WrongValue(f"The app has no job {name[:255]!r}.{suggestion(name, declarations)}")
    codec = declarations[name].codec
    try:
        values = codec.unpack(request.args)
        values = values.load(session) if type(values) is Unloaded else values
    except (UnknownJob, RowGone) as error:
        raise WrongValue(str(error)) from None
    args, kwargs = ((), values) if codec.by_keyword else codec.split(values)
    job: Job[..., Any] = Job(declarations[name])
    return (job.set(**options) if options else job).call(*args, **kwargs)


def _insert(admin: Admin, requests: Iterable[Request], defaults: dict[str, Any]) -> JobRefs:
    with admin.session() as session:
        calls = (call_for(admin, session, request, defaults) for request in requests)
        return admin.app.enqueue_all(session, calls)


def _insert_file(
    admin: Admin, file: IO[str], name: str | None, defaults: dict[str, Any]
) -> JobRefs:
    lines = JobLines(file, name, admin.app.max_bytes * LINE_TO_ARGUMENTS)
    try:
        with progress_bar() as bar:
            return _insert(admin, bar.track(lines, description="Enqueue"), defaults)
    except Error as error:
        place = f"Line {lines.number}: " if lines.number else ""
        raise WrongValue(f"{place}{error} Nothing was enqueued.") from None
