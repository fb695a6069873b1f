import asyncio
import json

import httpx
import polars as pl
import pytest

from overflight.api.app import create_app
from overflight.services import limits
from overflight.settings import Settings
from overflight.tasks.registry import TASKS

EVENT = TASKS["noise"].example


def test_body_read_timeout_returns_408_and_releases_its_buffer(models_dir, sqlite_url, monkeypatch):
    body = json.dumps(EVENT).encode().ljust(2 * limits.SMALL_BODY_BYTES)
    monkeypatch.setattr(limits, "MAX_BUFFERED_BYTES", len(body))
    monkeypatch.setattr("overflight.api.request_body.READ_TIMEOUT_S", 0.2)
    app = create_app(Settings(models_dir=models_dir, database_url=sqlite_url))

    async def send_and_stall():
        yield body
        await asyncio.Event().wait()

    async def get_statuses():
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            return [
                (await client.post("/v1/noise/predict", content=content)).status_code
                for content in (send_and_stall(), body)
            ]

    assert asyncio.run(get_statuses()) == [408, 200]


def test_a_large_response_comes_whole_and_leaves_no_file(create_client, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    client, note = create_client(), "x" * (limits.MAX_UNSPOOLED_BYTES // 1000)
    file = pl.DataFrame([EVENT | {"note": note}] * 1000).write_csv()
    response = client.post("/v1/noise/batch", content=file)
    assert pl.read_csv(response.content)["note"].to_list() == [note] * 1000
    assert response.headers["content-type"].startswith("text/csv")
    assert client.get(f"/v1/history/{response.headers['overflight-id']}/rows/999").is_success
    assert client.post("/v1/noise/batch", content="no,such\nfields,here").status_code == 422
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("body", [rb'{"version": "\ud800"}', rb'{"\ud800": NaN}', b"\xff", b"{"])
def test_json_that_cannot_be_echoed_is_still_a_problem_document(create_client, body):
    headers = {"Content-Type": "application/json"}
    response = create_client().post("/v1/models/noise/activate", content=body, headers=headers)
    assert response.json()["status"] in (400, 422)
