"""docs/reference.md names every setting, command and option."""

import re
from dataclasses import fields

import click

from dbqueue.cli.main import cli
from dbqueue.settings import PoolSettings, ScheduleSettings, Settings
from tests.support import ROOT

PAGE = (ROOT / "docs/reference.md").read_text()


def commands(group, path):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def test_every_setting_is_in_the_reference():
    kinds = (Settings, PoolSettings, ScheduleSettings)
    names = [field.name for kind in kinds for field in fields(kind) if field.compare]
    assert [name for name in names if f"`{name}`" not in PAGE] == []


def test_the_reference_lists_exactly_the_commands():
    listed = set(re.findall(r"^\| `(dbqueue(?: [a-z]+)+)", PAGE, re.MULTILINE))
    assert listed == {path for path, _ in commands(cli, "dbqueue")}


def test_every_option_is_in_the_reference_as_a_flag_or_a_setting():
    known = set(re.findall(r"--[a-z-]+", PAGE))
    known |= {"--" + field.name.replace("_", "-") for field in fields(Settings)}
    missing = [
        (path, option.name)
        for path, command in commands(cli, "dbqueue")
        for option in command.params
        if isinstance(option, click.Option)
        and known.isdisjoint(option.opts + option.secondary_opts)
    ]
    assert missing == []
