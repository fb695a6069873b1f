import asyncio
import gzip
import os
import time
from functools import partial
from threading import Event

import pytest

from overflight.errors import UnavailableError
from overflight.schema.validation import TooLargeError
from overflight.services import limits
from overflight.services.job_executor import JobExecutor


def test_a_job_is_rejected_while_the_queue_is_full(monkeypatch):
    monkeypatch.setattr(limits, "MAX_QUEUED_JOBS", 2)

    async def run_jobs():
        executor, release = JobExecutor(), Event()
        jobs = [asyncio.create_task(executor.run_job(release.wait, 0)) for _ in range(3)]
        await asyncio.sleep(0.05)
        try:
            with pytest.raises(UnavailableError) as caught:
                await executor.run_job(int, 0)
        finally:
            release.set()
        return caught.value.message.code, await asyncio.gather(*jobs)

    assert asyncio.run(run_jobs()) == ("job_queue_full", [True] * 3)


def test_a_large_job_runs_in_a_process_that_survives_its_memory_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_JOB_RSS_BYTES", 400 * limits.MEGABYTE)
    allocate = partial(exec, "blocks = [b'x' * 2**20 for _ in range(2000)]", {})

    async def run_jobs():
        executor = JobExecutor()
        assert await executor.run_job(os.getpid, limits.MAX_THREAD_JOB_BYTES) == os.getpid()
        assert await executor.run_job(os.getpid, limits.MAX_THREAD_JOB_BYTES + 1) != os.getpid()
        with pytest.raises(TooLargeError, match="400 MB of memory"):
            await executor.run_job(allocate)
        assert await executor.run_job(partial(time.sleep, 0.3)) is None
        with pytest.raises(TypeError) as caught:
            await executor.run_job(gzip.compress)
        assert "Traceback" in caught.value.__notes__[0]  # for the server's log
        await executor.close()

    asyncio.run(run_jobs())
