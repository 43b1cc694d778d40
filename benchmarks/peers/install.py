"""Installs the peers on first use, apart from the project's own environment."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.trial import NotRun, say

HERE = Path(__file__).parent
VENV = HERE / ".venv"


def python() -> str:
    """An interpreter that has the Python peers."""
    interpreter = VENV / "bin" / "python"
    requirements = HERE / "requirements.txt"
    _install(
        requirements,
        VENV,
        [sys.executable, "-m", "venv", "--clear", VENV],
        [interpreter, "-m", "pip", "install", "--quiet", "--requirement", requirements],
    )
    return str(interpreter)


def node() -> str:
    """A Node.js that finds Graphile Worker from this folder."""
    if not (shutil.which("node") and shutil.which("npm")):
        raise NotRun("Graphile Worker needs node and npm")
    command = ["npm", "install", "--no-package-lock", "--no-audit", "--no-fund"]
    _install(HERE / "package.json", HERE / "node_modules", command)
    return "node"


def _install(manifest: Path, folder: Path, *commands: Sequence[str | Path]) -> None:
    installed = folder / ".installed"
    if installed.exists() and installed.read_text() == manifest.read_text():
        return
    say(f"installing the peers in {manifest.name}")
    for command in commands:
        subprocess.run(command, cwd=HERE, stdout=sys.stderr, check=True)
    installed.write_text(manifest.read_text())
