"""Load on the loopback address, of many different bodies: from wrk, or from one client."""

import json
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path
from statistics import median

JSON = "application/json"
_MIN_TIMED_REQUESTS = 5
_SCRIPT = """
local requests, index = {}, 0
function init(args)
  local file = io.open(args[1], "rb")
  for length in file:lines() do
    local headers = {["Content-Type"] = args[2]}
    requests[#requests + 1] = wrk.format("POST", nil, headers, file:read(tonumber(length)))
  end
end
function request()
  index = index % #requests + 1
  return requests[index]
end
function done(summary, latency)
  local e = summary.errors
  print(string.format("[%d, %f, %f, %d]", summary.requests, summary.duration / 1e6,
    latency:percentile(99) / 1e3, e.connect + e.read + e.write + e.status + e.timeout))
end
"""


@dataclass(frozen=True)
class Workload:
    port: int
    path: str
    bodies: Sequence[bytes]
    media_type: str = JSON


@dataclass(frozen=True)
class LoadResult:
    requests: int
    seconds: float
    p99_ms: float

    @property
    def rate(self) -> float:
        return self.requests / self.seconds


def apply_load(workload: Workload, seconds: int, connections: int = 32) -> LoadResult:
    """Raises if any request fails: fast errors would inflate the rate."""
    with tempfile.TemporaryDirectory() as directory:
        script, file = Path(directory, "load.lua"), Path(directory, "bodies")
        script.write_text(_SCRIPT)
        file.write_bytes(b"".join(b"%d\n%b" % (len(body), body) for body in workload.bodies))
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", "-s", script]
        command += [
            f"http://127.0.0.1:{workload.port}{workload.path}",
            "--",
            file,
            workload.media_type,
        ]
        process = subprocess.run(command, capture_output=True, check=True)
    *measures, failures = json.loads(process.stdout.splitlines()[-1])
    if failures:
        raise RuntimeError(f"{failures} requests to {workload.path} failed")
    measure_serial_rate(workload, 0, min_count=0)  # waits for the requests that wrk left queued
    return LoadResult(*measures)


def measure_serial_rate(
    workload: Workload, seconds: float, min_count: int = _MIN_TIMED_REQUESTS
) -> float:
    """Return requests per second, from the median time to the last byte, after one warm-up."""
    times: list[float] = []
    with closing(HTTPConnection("127.0.0.1", workload.port, timeout=600)) as connection:
        for body in cycle(workload.bodies):
            start = time.perf_counter()
            connection.request("POST", workload.path, body, {"Content-Type": workload.media_type})
            response = connection.getresponse()
            content = response.read()
            times.append(time.perf_counter() - start)
            if response.status != 200:
                raise RuntimeError(f"{workload.path} returned {response.status}: {content[:500]!r}")
            if len(times) > min_count and sum(times[1:]) >= seconds:
                break
    return 1 / median(times[1:] or times)
