"""A real PostgreSQL server on loopback, from conda-forge."""

import itertools
import os
import pwd
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from gangline.sandbox.binaries import Bundle, installed
from gangline.sandbox.processes import free_ports
from tests.support.live import eventually

VERSION = "18"
PASSWORD = "s3cret-of-the-test"
_BUNDLE = Bundle(f"PostgreSQL {VERSION}", f"postgresql-{VERSION}", (f"postgresql={VERSION}",), "160 MB on disk")


class Postgres:
    def __init__(self, folder):
        self._folder, self._account, self._names, (self.port,) = folder, {}, itertools.count(), free_ports(1)
        is_root = os.geteuid() == 0  # it does not run as root, and no other user can read root's own cache
        self._programs = installed("postgres", _BUNDLE, caches=Path("/var/cache") if is_root else None)
        if is_root:
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        (folder / "password").write_text(PASSWORD)
        flags = "--username=gangline", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"
        assert self._spawn("initdb", "--no-sync", *flags).wait(120) == 0, self.log

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def start(self):
        flags = "--listen_addresses=127.0.0.1", f"--port={self.port}", "--unix_socket_directories=", "--fsync=off"
        self._server = self._spawn("postgres", *flags)
        eventually(self._is_up)

    def stop(self):
        self._server.send_signal(signal.SIGINT)  # it does not wait for its clients
        self._server.wait(60)

    def url(self, name):
        return f"postgresql://gangline:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = f"history{next(self._names)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _spawn(self, program, *flags):
        with (self._folder / "log").open("a") as log:
            command = [self._programs / "bin" / program, "-D", "data", *flags]
            return subprocess.Popen(command, cwd=self._folder, env={}, stdout=log, stderr=log, **self._account)

    def _is_up(self):
        assert self._server.poll() is None, self.log
        with suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
            return True


@contextmanager
def postgres_server():
    with tempfile.TemporaryDirectory(prefix="gangline-postgres-") as folder:
        server = Postgres(Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()
