"""Waiting for events, and running real `dbqueue` commands in a folder of their own."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent


def eventually(predicate, timeout=30):
    """Waits until `predicate()` is true, and returns its value."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"Still {value!r} after {timeout} s"
        time.sleep(0.02)
    return value


class Process(subprocess.Popen):
    """A command in a process group of its own. `output` is its stdout and stderr so far."""

    def __init__(self, command, folder, env):
        handle, self._log = tempfile.mkstemp(prefix="dbqueue-", suffix=".log")
        with open(handle, "ab") as log:
            super().__init__(
                command,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def output(self):
        return Path(self._log).read_text(errors="replace")

    def wait_for(self, text, timeout=30):
        eventually(lambda: text in self.output or self.poll() is not None, timeout)
        assert text in self.output, f"Exited with {self.returncode} before {text!r}"

    def signal_group(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def stop(self, timeout=30):
        """Sends SIGTERM, and returns the exit status."""
        self.terminate()
        return self.wait(timeout)

    def close(self):
        self.signal_group(signal.SIGKILL)
        self.wait()
        print(f"--- {self.args[3:]}\n{self.output[-20_000:]}")  # pytest shows it on a failure
        os.unlink(self._log)


class Project:
    """A user's project. Its commands find the database in DATABASE_URL."""

    def __init__(self, folder, url=None):
        self.folder = folder
        self.url = url
        self.env = {"DATABASE_URL": url} if url else {}
        self._processes = []

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def jobs(self, source, settings=""):
        """Writes jobs.py, and a dbqueue.toml that names it as the app.

        Unless `source` makes an App itself, it starts with `dbqueue` and `app` defined.
        """
        header = "" if "App(" in source else "import dbqueue\n\napp = dbqueue.App()\n"
        self.write("jobs.py", header + textwrap.dedent(source))
        self.write("dbqueue.toml", 'app = "jobs"\n' + textwrap.dedent(settings))

    def load(self, name="jobs"):
        """Imports one of the project's modules into the test's process, to enqueue its jobs."""
        spec = importlib.util.spec_from_file_location(name, self.folder / f"{name}.py")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def run(self, *args, env=None, input="", timeout=60):
        """Runs `dbqueue *args` to its end: a CompletedProcess, with text output."""
        with subprocess.Popen(
            self._command(args),
            cwd=self.folder,
            env=self._environment(env),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                stdout, stderr = process.communicate(input, timeout)
            except BaseException:
                os.killpg(process.pid, signal.SIGKILL)
                print(*process.communicate())
                raise
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    def start(self, *args, env=None):
        """Starts `dbqueue *args`. It is killed, with its children, when the test ends."""
        process = Process(self._command(args), self.folder, self._environment(env))
        self._processes.append(process)
        return process

    def close(self):
        for process in self._processes:
            process.close()
        for path in self.folder.glob("*.py"):
            if getattr(sys.modules.get(path.stem), "__file__", None) == str(path):
                del sys.modules[path.stem]

    def _command(self, args):
        # -P keeps the folder off sys.path, as the installed script does.
        return [sys.executable, "-Pm", "dbqueue", *map(str, args)]

    def _environment(self, extra):
        """A value of None removes a variable."""
        merged = {**os.environ, "PYTHONUNBUFFERED": "1", **self.env, **(extra or {})}
        return {name: value for name, value in merged.items() if value is not None}
