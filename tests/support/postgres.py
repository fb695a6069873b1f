"""A throwaway Postgres server."""

import os
import shutil
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import psycopg

from tests.support.programs import find_free_port


def find_programs():
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    candidates = [*on_path, *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    return candidates[0].parent if candidates else None


class Postgres:
    def __init__(self, programs=None):
        self._programs = programs or find_programs()
        self._folder = Path(tempfile.mkdtemp(prefix="overflight-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # Postgres refuses to run as root
        self._port, self._numbers = find_free_port(), count()
        self._server = f"postgresql://test@127.0.0.1:{self._port}"

    def __enter__(self):
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data/postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k {self._folder}"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def stop(self):
        """As abruptly as a crash."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self, encoding="UTF8"):
        name = f"test_{next(self._numbers)}"
        options = f"TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'"
        options = "" if encoding == "UTF8" else options  # keeps the cluster's own collation
        with psycopg.connect(f"{self._server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"{self._server}/{name}"

    def _run(self, program, *arguments):
        subprocess.run(
            [self._programs / program, "--pgdata=data", *arguments],
            user=self._user,
            cwd=self._folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )
