"""`overflight serve` as a real process on the loopback address."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import httpx

from tests.support.programs import find_free_port


class Server:
    def __init__(self, models_dir, database_url, *arguments, port=None, **environment):
        self.port = port or find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._command = [sys.executable, "-m", "overflight", "serve", f"--port={self.port}"]
        self._command += arguments
        self._environment = {
            **{k: v for k, v in os.environ.items() if not k.startswith("OVERFLIGHT_")},
            "OVERFLIGHT_MODELS_DIR": str(models_dir),
            "OVERFLIGHT_DATABASE_URL": database_url,
            **environment,
        }

    def __enter__(self):
        self.launch()
        try:
            self.wait()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def launch(self):
        self._output = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            self._command,
            env=self._environment,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def wait(self, seconds=180):
        deadline = time.monotonic() + seconds
        with self.client() as client:
            while time.monotonic() < deadline and self.process.poll() is None:
                with suppress(httpx.TransportError):
                    if client.get("/health/ready").is_success:
                        return
                time.sleep(0.05)
        raise RuntimeError(f"the server did not come up:\n{self.output()}")

    def kill(self):
        """kill -9, of the workers too."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def client(self, **options):
        return httpx.Client(base_url=self.url, trust_env=False, timeout=60, **options)

    def output(self):
        self._output.seek(0)
        return self._output.read()
