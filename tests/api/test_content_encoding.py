import gzip
import json
import zlib

import pytest

from overflight.services import limits
from overflight.tasks.registry import TASKS

BODY = json.dumps(TASKS["noise"].example).encode()
PREDICT = "/v1/noise/predict"


def test_compressed_body_gets_the_same_prediction(create_client):
    client = create_client()
    expected = client.post(PREDICT, content=BODY).json()["level_db"]
    for encoding, content in [
        ("gzip", gzip.compress(BODY)),
        ("GZIP", gzip.compress(BODY[:9]) + gzip.compress(BODY[9:])),
        ("x-gzip", gzip.compress(BODY.ljust(100_000), compresslevel=0)),
        ("deflate", zlib.compress(BODY)),
        ("deflate", zlib.compress(BODY, wbits=-15)),
        ("identity", BODY),
    ]:
        response = client.post(PREDICT, content=content, headers={"Content-Encoding": encoding})
        assert response.json()["level_db"] == expected


@pytest.mark.parametrize("path", [PREDICT, "/v1/noise/batch", "/v1/models/noise/activate"])
def test_invalid_encoding_is_rejected(create_client, monkeypatch, path):
    monkeypatch.setattr(limits, "MAX_UPLOAD_BYTES", limits.MAX_SINGLE_BYTES)
    client = create_client()
    for encoding, content, expected_status in [
        ("br", BODY, 415),
        ("gzip", BODY, 400),
        ("gzip", gzip.compress(BODY)[:-4], 400),
        ("deflate", zlib.compress(BODY) + b"trailing", 400),
        ("gzip", gzip.compress(BODY.ljust(limits.MAX_SINGLE_BYTES + 1), compresslevel=1), 413),
    ]:
        headers = {"Content-Encoding": encoding, "Content-Type": "application/json"}
        response = client.post(path, content=content, headers=headers)
        assert response.json()["status"] == expected_status


def test_gzip_file_may_expand_beyond_the_body_limit(create_client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UPLOAD_BYTES", 1000)
    client, row = create_client(), TASKS["noise"].example
    header, line = (",".join(map(str, cells)) + "\n" for cells in (row, row.values()))
    content = gzip.compress((header + line * 100).encode())
    headers = {"Content-Encoding": "gzip", "Content-Type": "text/csv"}
    response = client.post("/v1/noise/batch", content=content, headers=headers)
    assert len(response.raise_for_status().text.splitlines()) == 101
