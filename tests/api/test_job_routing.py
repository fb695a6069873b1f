"""Work that would hold the worker's GIL for long runs in a job process."""

import json

import pytest

from overflight.services import limits
from overflight.services.job_executor import JobExecutor, needs_process
from overflight.tasks.registry import TASKS

BATCH = {"rows": [dict(TASKS["noise"].example)] * 3}


@pytest.fixture
def process_requests(monkeypatch):
    """Records whether each job needs a process, and runs it in a thread."""
    requests, run_job = [], JobExecutor.run_job

    def record_job(executor, job, size_bytes=None):
        requests.append(needs_process(size_bytes))
        return run_job(executor, job, 0)

    monkeypatch.setattr(JobExecutor, "run_job", record_job)
    return requests


def test_a_small_batch_is_offloaded_if_the_thread_has_a_backlog(
    create_client, process_requests, monkeypatch
):
    client = create_client()
    assert client.post("/v1/noise/batch", json=BATCH).is_success
    monkeypatch.setattr(limits, "MAX_THREAD_BACKLOG", 0)
    assert client.post("/v1/noise/batch", json=BATCH).is_success
    assert process_requests == [False, True]


def test_a_record_with_many_rows_is_encoded_in_a_process(
    create_client, process_requests, monkeypatch
):
    client = create_client()
    path = "/v1/history/" + client.post("/v1/noise/batch", json=BATCH).json()["id"]
    assert client.get(path).is_success
    monkeypatch.setattr(limits, "MAX_THREAD_RECORD_ROWS", 2)
    assert client.get(path).is_success
    assert process_requests[1:] == [False, True]


def test_a_large_body_of_outcomes_is_stored_in_a_process(create_client, process_requests):
    client = create_client()
    record_id = client.post("/v1/noise/batch", json=BATCH).json()["id"]
    body = json.dumps({"row": 0, "epnl_db": 88.5})
    for content in (body, body.ljust(limits.SMALL_BODY_BYTES + 1)):
        assert client.post(f"/v1/history/{record_id}/outcome", content=content).is_success
    assert process_requests[1:] == [False, True]
