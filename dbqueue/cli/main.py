"""The `dbqueue` command. It exits with 0, with 1 for a failure, or with 2 for a wrong call."""

import importlib
import sys
from typing import NoReturn

import click

from dbqueue.errors import WrongType, WrongValue, suggestion
from dbqueue.mistakes import explain

COMMANDS = {
    "work": "Run jobs.",
    "migrate": "Create or upgrade dbqueue's tables.",
    "demo": "Show dbqueue at work, on a temporary Postgres.",
    "web": "Serve the dashboard.",
    "status": "Show the queues and the workers.",
    "doctor": "Check the setup for problems.",
    "jobs": "List, enqueue and change jobs.",
    "queues": "Pause and resume queues.",
    "schedules": "List and change recurring jobs.",
}


class LazyGroup(click.Group):
    """Imports only the command that runs, so that a worker carries no dashboard in memory."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except click.NoSuchOption as error:
            if COMMANDS.keys() & args:
                ctx.fail(f"Options such as {error.option_name} go after the command.")
            raise

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            ctx.fail(f"There is no command {cmd_name!r}.{suggestion(cmd_name, COMMANDS)}")
        command: click.Command = importlib.import_module(f"dbqueue.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dbqueue", message="dbqueue %(version)s")
def cli() -> None:
    """Background jobs in Postgres."""


def main() -> NoReturn:
    try:
        status = cli.main(prog_name="dbqueue", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = error.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "dbqueue"
        said = error.format_message()
        _fail(
            f"{said}{'' if said.endswith(('.', '?', '?)')) else '.'} See `{command} --help`.",
            error.exit_code,
        )
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        _fail("Interrupted.", 1)
    except Exception as error:
        message = explain(error)
        if message is None:
            raise
        _fail(message, 2 if isinstance(error, WrongType | WrongValue) else 1)
    sys.exit(status)


def _fail(message: str, status: int) -> NoReturn:
    line = " ".join(message.split())
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
    click.echo(f"Error: {shown}", err=True)
    sys.exit(status)
