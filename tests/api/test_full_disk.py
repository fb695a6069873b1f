"""Responses that need a temporary file. RLIMIT_FSIZE on the job process simulates a full disk."""

import polars as pl
import psutil

from overflight.tasks.registry import TASKS

EVENT = TASKS["noise"].example


def test_failed_write_is_a_503_and_leaves_no_file(create_client, tmp_path, monkeypatch):
    (directory := tmp_path / "temporary").mkdir()
    large_file = pl.DataFrame([EVENT | {"note": "x" * 2000}] * 1000).write_csv()
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    client, other_children = create_client(), set(psutil.Process().children())
    client.post("/v1/noise/batch", json={"rows": [EVENT] * 100}).raise_for_status()
    client.get("/v1/history/export").raise_for_status()
    (job_process,) = set(psutil.Process().children()) - other_children
    job_process.rlimit(psutil.RLIMIT_FSIZE, (1024, psutil.RLIM_INFINITY))
    for response in (
        client.get("/v1/history/export?format=parquet"),
        client.get("/v1/tables/congestion/sample?format=xlsx"),
        client.post("/v1/noise/batch", content=large_file),
    ):
        assert response.json()["status"] == 503
        assert response.json()["detail"].endswith("File too large")
    job_process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
    assert len(client.get("/v1/history").json()["items"]) == 1
    assert not list(directory.iterdir())
    assert len(pl.read_parquet(client.get("/v1/history/export?format=parquet").content)) == 100
