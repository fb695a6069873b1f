"""Stalled, slow and proxied clients, on real sockets with short timeouts."""

import json
import select
import socket
import time
from http.client import HTTPResponse
from threading import Thread

import pytest
import uvicorn
from fastapi import Response

from overflight.api import connections, request_body
from overflight.api.app import create_app
from overflight.services import limits
from overflight.settings import Settings
from overflight.tasks.registry import TASKS

TIMEOUT_S = 0.5
EVENT = TASKS["noise"].example
RESPONSE_BYTES = 2 * limits.MEGABYTE


@pytest.fixture(scope="module")
def server(default_models, tmp_path_factory):
    database_url = f"sqlite:///{tmp_path_factory.mktemp('timeouts')}/history.db"
    app = create_app(Settings(models_dir=default_models, database_url=database_url))
    app.get("/large")(lambda: Response(bytes(RESPONSE_BYTES)))
    app.get("/slow")(lambda: time.sleep(2 * TIMEOUT_S))
    config = uvicorn.Config(
        app, port=0, http=connections.TimeoutProtocol, log_config=None, ws="none"
    )
    server = uvicorn.Server(config)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(request_body, "READ_TIMEOUT_S", TIMEOUT_S)
        patch.setattr(connections, "HEADER_TIMEOUT_S", TIMEOUT_S)
        patch.setattr(connections, "SEND_TIMEOUT_S", TIMEOUT_S)
        patch.setattr(connections, "POLL_INTERVAL_S", 0.05)
        (thread := Thread(target=server.run, daemon=True)).start()
        wait_until(lambda: server.started)
        yield server
        server.should_exit = True
        thread.join(30)


@pytest.fixture
def connection(server):
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 * 1024)
        connection.settimeout(30)
        connection.connect(server.servers[0].sockets[0].getsockname())
        yield connection


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def build_head(request_line, content_length=0, connection="keep-alive"):
    headers = f"Host: 127.0.0.1\r\nContent-Length: {content_length}\r\nConnection: {connection}"
    return f"{request_line} HTTP/1.1\r\n{headers}\r\n\r\n".encode()


def read_head(connection):
    (response := HTTPResponse(connection)).begin()
    return response


def trickle_until_readable(connection):
    for _ in range(500):
        if select.select([connection], [], [], 0.05)[0]:
            return
        connection.send(b"x")
    pytest.fail("the server did not time out")


@pytest.mark.parametrize("sent", [b"", b"POST /v1/noise/predict HTTP/1.1\r\nHost: 127"])
def test_connection_without_complete_headers_is_closed(connection, sent):
    connection.sendall(sent)
    assert connection.recv(1) == b""


def test_trickled_headers_of_a_second_request_time_out(connection):
    connection.sendall(build_head("GET /health/live"))
    assert json.load(read_head(connection))["status"] == "ok"
    connection.sendall(b"GET /health/live HTTP/1.1\r\nName: ")
    trickle_until_readable(connection)
    with pytest.raises(ConnectionResetError):
        read_head(connection)


@pytest.mark.parametrize("is_trickled", [False, True])
def test_small_body_that_stalls_or_trickles_gets_408(connection, is_trickled):
    connection.sendall(build_head("POST /v1/noise/predict", 1000) + b"{")
    if is_trickled:
        trickle_until_readable(connection)
    assert read_head(connection).status == 408


def test_slow_upload_succeeds(connection):
    body = json.dumps(EVENT).encode().ljust(20_000)
    connection.sendall(build_head("POST /v1/noise/predict", len(body)))
    for start in range(0, len(body), 1000):
        connection.sendall(body[start : start + 1000])
        time.sleep(TIMEOUT_S / 10)
    assert read_head(connection).status == 200


def test_long_running_request_succeeds(connection):
    connection.sendall(build_head("GET /slow"))
    assert read_head(connection).status == 200


def test_slow_download_is_complete(connection):
    connection.sendall(build_head("GET /large", connection="close"))
    response, byte_count = read_head(connection), 0
    while chunk := response.read(RESPONSE_BYTES // 24):
        byte_count += len(chunk)
        time.sleep(TIMEOUT_S / 10)
    assert byte_count == RESPONSE_BYTES


@pytest.mark.parametrize("connection_header", ["keep-alive", "close"])
def test_connection_with_an_unread_response_is_released(server, connection, connection_header):
    connection.sendall(build_head("GET /large", connection=connection_header))
    assert read_head(connection).status == 200
    wait_until(lambda: not server.server_state.connections)


def test_spool_file_of_an_unread_response_is_deleted(server, connection, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    row = EVENT | {"note": "x" * 4000}
    header, line = (",".join(map(str, cells)) + "\n" for cells in (row, row.values()))
    body = (header + line * 1000).encode()
    connection.sendall(build_head("POST /v1/noise/batch", len(body)) + body)
    assert read_head(connection).status == 200
    assert list(tmp_path.iterdir())
    wait_until(lambda: not server.server_state.tasks and not list(tmp_path.iterdir()))


@pytest.mark.parametrize(
    ("head", "expected_status"),
    [
        ("/v1/history HTTP/1.1\r\nX-Forwarded-For: 127.0.0.1", 403),
        ("/v1/history HTTP/1.0\r\nConnection: close", 403),  # nginx's proxy_pass
        ("/v1/history HTTP/1.0", 200),  # ApacheBench
        ("/v1/history HTTP/1.1\r\nConnection: close", 200),  # urllib
        ("/health/ready HTTP/1.0\r\nConnection: close", 200),  # a health checker
        ("/v2/health/live HTTP/1.0\r\nConnection: close", 200),
        ("/health/ready HTTP/1.0\r\nVia: 1.0 proxy", 403),
    ],
)
def test_keyless_server_distinguishes_proxies_from_local_clients(connection, head, expected_status):
    connection.sendall(f"GET {head}\r\nHost: 127.0.0.1\r\n\r\n".encode())
    assert read_head(connection).status == expected_status
