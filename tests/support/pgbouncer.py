"""A throwaway PgBouncer in transaction mode, on the loopback address."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from tests.support.programs import find_free_port

CONFIGURATION = """
[databases]
* = host={url.host} port={url.port} user={url.username}

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
"""
# Any dependence on session state then fails at once, rather than only under load.
DISCARD_SESSION_STATE = "server_reset_query_always = 1\n"


def find_pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


@contextmanager
def run_pgbouncer(program, database_url, extra_configuration=""):
    """Yield the URL that reaches `database_url` through the pooler."""
    url, port = sa.make_url(database_url), find_free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PgBouncer refuses to run as root
    with tempfile.TemporaryDirectory(prefix="overflight-pgbouncer-") as directory:
        configuration = Path(directory, "pgbouncer.ini")
        configuration.write_text(CONFIGURATION.format(url=url, port=port) + extra_configuration)
        if user:
            shutil.chown(directory, user)
            shutil.chown(configuration, user)
        with subprocess.Popen([program, "--quiet", configuration], user=user) as process:
            try:
                wait_until_listening(process, port)
                yield url.set(port=port).render_as_string()
            finally:
                process.kill()


def wait_until_listening(process, port, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline and process.poll() is None:
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.02)
    raise RuntimeError(f"PgBouncer is not listening on port {port}")
