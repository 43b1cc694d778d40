"""Postgres and PgBouncer from the system's packages, on Unix sockets in a private folder."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

import psycopg

from tests.support import eventually


def _postgres_programs():
    folders = [path.parent for path in Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    if config := shutil.which("pg_config"):
        folders.append(Path(subprocess.check_output([config, "--bindir"], text=True).strip()))
    return next((folder for folder in sorted(folders) if (folder / "initdb").exists()), None)


POSTGRES = _postgres_programs()
PGBOUNCER = shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))


class Server(AbstractContextManager):
    def __init__(self):
        # Not in TMPDIR, which may be too long for a socket's path, or closed to `nobody`.
        self.folder = Path(tempfile.mkdtemp(prefix="dbqueue-", dir="/tmp"))
        self.socket = str(self.folder / ".s.PGSQL.5432")
        self.url = f"postgresql://postgres@/postgres?host={self.folder}&port=5432"
        self.process = None
        self._options = {"cwd": "/", "env": {"PATH": os.defpath, "LC_ALL": "C"}}
        if os.geteuid() == 0:  # neither program runs as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def stop(self):
        """At once, as a crash would: this is Postgres's immediate mode."""
        if self.process is not None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()

    def _serve(self, *command):
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._options)
        eventually(lambda: self._answers() or self.process.poll() is not None, 120)
        assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]

    def _answers(self):
        try:
            return run_sql(self.url, "SELECT 1")
        except psycopg.OperationalError:
            return False


class Postgres(Server):
    """`create` or `follow`, then `stop` and `start` at will."""

    SETTINGS = (
        "--fsync=off",  # only Postgres crashes here, never the operating system
        "--listen_addresses=",
        "--port=5432",
        "--max_connections=300",
        "--wal_keep_size=256MB",  # for a replica to catch up after a restart
        "--wal_retrieve_retry_interval=200ms",
    )

    def __init__(self):
        super().__init__()
        self._data = self.folder / "data"

    def create(self):
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        self.start()
        return self

    def start(self):
        self._serve(POSTGRES / "postgres", "-D", self._data, "-k", self.folder, *self.SETTINGS)

    def follow(self, primary):
        """Start afresh as the synchronous replica of `primary`."""
        shutil.rmtree(self._data, ignore_errors=True)
        self._run("pg_basebackup", "-d", primary.url, "-R", "-N", "--checkpoint=fast")
        self.start()
        primary.set("synchronous_standby_names", "*")
        primary.await_replica()
        return self

    def await_replica(self):
        """Until it has all that this server has."""
        [(written,)] = self.sql("SELECT pg_current_wal_flush_lsn()::text")
        caught_up = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync' AND flush_lsn >= %s"
        eventually(lambda: self.sql(caught_up, [written]), 120)

    def promote(self):
        self.set("synchronous_standby_names", "")
        assert self.sql("SELECT pg_promote(wait_seconds => 120)") == [(True,)]

    def set(self, name, value):
        self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")

    def sql(self, statement, parameters=None):
        return run_sql(self.url, statement, parameters)

    def _run(self, program, *args):
        command = [POSTGRES / program, "-D", self._data, *args]
        done = subprocess.run(command, capture_output=True, text=True, **self._options)
        assert done.returncode == 0, done.stderr


class PgBouncer(Server):
    """In transaction mode, with `size` connections to the server at `host`."""

    def __init__(self, host, port=5432, size=3):
        super().__init__()
        self._config = self.folder / "pgbouncer.ini"
        self._config.write_text(
            f"[databases]\n* = host={host} port={port} user=postgres\n"
            f"[pgbouncer]\nunix_socket_dir = {self.folder}\nlisten_port = 5432\nauth_type = any\n"
            f"pool_mode = transaction\ndefault_pool_size = {size}\nmax_client_conn = 500\n"
            "server_login_retry = 1\n"
        )
        self._config.chmod(0o644)

    def start(self):
        self._serve(PGBOUNCER, self._config)
        return self

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()


def run_sql(url, statement, parameters=None):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description is not None else []


def any_of(*servers):
    """A URL that finds whichever of them is the primary."""
    hosts = ",".join(str(server.folder) for server in servers)
    return f"postgresql://postgres@/postgres?host={hosts}&target_session_attrs=read-write"
