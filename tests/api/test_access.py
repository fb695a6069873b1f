import re
import time

import pytest

from overflight.tasks.registry import TASKS

EVENT, FLIGHT = TASKS["noise"].example, TASKS["fuel"].example
PUBLIC_PATHS = {"/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"}


def build_auth_header(key):
    return {"Authorization": f"Bearer {key}"}


def test_with_keys_every_route_but_the_public_ones_needs_one(create_client):
    client = create_client(api_keys="first, second")
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for method in methods:
            for headers in (
                {},
                build_auth_header("firs"),
                build_auth_header(""),
                {"Authorization": "Basic first"},
            ):
                status = client.request(method, path, headers=headers).status_code
                assert status == (200 if path in PUBLIC_PATHS else 401), path
    assert client.post(
        "/v1/noise/predict", json=EVENT, headers=build_auth_header("second")
    ).is_success


def test_the_docs_and_their_assets_need_no_key_and_no_network(create_client):
    client = create_client(api_keys="key")
    links = re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text)
    assert len(links) >= 3
    assert all(link.startswith("/") and client.get(link).is_success for link in links)


def test_a_key_that_may_only_predict_sees_no_history_and_no_training_rows(create_client):
    client = create_client(api_keys="admin-secret", predict_keys="predictor-secret")
    admin, predictor = build_auth_header("admin-secret"), build_auth_header("predictor-secret")
    assert "similar" in client.post("/v1/fuel/predict", json=FLIGHT, headers=admin).json()
    prediction = client.post("/v1/fuel/predict", json=FLIGHT, headers=predictor).json()
    assert "similar" not in prediction
    activation = {"version": prediction["model"]["version"]}
    assert (
        client.post("/v1/models/fuel/activate", json=activation, headers=predictor).status_code
        == 403
    )
    assert client.post("/v1/models/fuel/rollback", headers=predictor).status_code == 403
    assert client.get("/v1/history", headers=predictor).status_code == 403
    history = client.get("/v1/history", headers=admin)
    assert [item["caller"] for item in history.json()["items"]] == ["predict-1", "admin-1"]
    assert "secret" not in history.text


def test_one_callers_idempotency_key_never_fetches_anothers_response(create_client):
    client = create_client(api_keys="admin", predict_keys="predictor")
    admin, predictor = (
        client.post(
            "/v1/fuel/predict", json=FLIGHT, headers=build_auth_header(k) | {"Idempotency-Key": "1"}
        )
        for k in ("admin", "predictor")
    )
    assert admin.json()["id"] != predictor.json()["id"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "elsewhere.example"}, 403),
        ({"Host": "localhost.elsewhere.example"}, 403),
        ({"Host": "127.0.0.1.elsewhere.example:8000"}, 403),
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "http://127.0.0.1:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_a_page_on_another_site_cannot_use_a_keyless_server(create_client, headers, status):
    assert (
        create_client().post("/v1/noise/predict", json=EVENT, headers=headers).status_code == status
    )


def test_a_public_address_is_never_keyless(create_client):
    assert create_client(host="0.0.0.0").post("/v1/noise/predict", json=EVENT).status_code == 401


def test_a_public_server_makes_one_key_shows_it_once_and_keeps_its_hash(
    overflight, create_client, monkeypatch, tmp_path
):
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: None)  # nothing listens beyond loopback
    monkeypatch.setenv("OVERFLIGHT_HOST", "127.0.0.1")
    (key,) = re.findall(r"ovf_\S+", overflight("serve --host 0.0.0.0").output)
    assert "ovf_" not in overflight("serve --host 0.0.0.0").output
    assert create_client().get("/v1/history", headers=build_auth_header(key)).status_code == 200
    assert not any(key.encode() in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())
    assert (
        create_client(api_keys="configured")
        .get("/v1/history", headers=build_auth_header(key))
        .status_code
        == 401
    )


def test_a_stored_key_works_under_its_name_until_it_is_revoked(
    overflight, create_client, monkeypatch
):
    key = overflight("keys add tower --admin").stdout.strip()
    overflight("keys add tower", status=1)
    overflight("keys add other")
    client = create_client()
    client.post("/v1/noise/predict", json=EVENT, headers=build_auth_header(key))
    assert (
        client.get("/v1/history", headers=build_auth_header(key)).json()["items"][0]["caller"]
        == "tower"
    )
    overflight("keys revoke tower")
    assert "tower" not in overflight("keys list").stdout
    assert create_client().get("/v1/history", headers=build_auth_header(key)).status_code == 401


def test_after_its_last_key_a_database_stays_closed_until_it_is_reopened(
    overflight, create_client, database_url, monkeypatch
):
    monkeypatch.setenv("OVERFLIGHT_DATABASE_URL", database_url)
    monkeypatch.setattr("overflight.api.dependencies.KEY_REFRESH_INTERVAL_S", 0.01)
    client = create_client(database_url=database_url)
    assert client.get("/v1/history").status_code == 200
    headers = build_auth_header(overflight("keys add tower --admin").stdout.strip())
    wait_for_status(client, 401)
    assert "tower" in overflight("keys reopen", status=1).output
    assert "keys reopen" in overflight("keys revoke tower").output
    wait_for_status(client, 401, headers)
    for replica in (client, create_client(database_url=database_url)):
        response = replica.get("/v1/history")
        assert response.status_code == 401
        assert "overflight keys add" in response.json()["detail"]
        assert replica.get("/health/ready").status_code == 200
    overflight("keys reopen")
    wait_for_status(client, 200)
    assert (
        create_client(database_url=database_url, host="0.0.0.0").get("/v1/history").status_code
        == 401
    )


def wait_for_status(client, expected_status, headers=None):
    deadline = time.monotonic() + 30
    while client.get("/v1/history", headers=headers).status_code != expected_status:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("setting", ["api_keys", "predict_keys"])
def test_a_restart_without_the_environment_keys_stays_closed(overflight, create_client, setting):
    create_client(**{setting: "secret"})
    assert create_client().get("/v1/history").status_code == 401
    overflight("keys reopen")
    assert create_client().get("/v1/history").status_code == 200


@pytest.mark.parametrize("is_revoked", [True, False], ids=["revoked", "superseded"])
def test_a_restart_neither_restores_nor_replaces_the_first_start_key(
    overflight, create_client, monkeypatch, is_revoked
):
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: None)  # nothing listens beyond loopback
    monkeypatch.setenv("OVERFLIGHT_HOST", "127.0.0.1")
    (key,) = re.findall(r"ovf_\S+", overflight("serve --host 0.0.0.0").output)
    if is_revoked:
        overflight("keys revoke first-start")
    else:
        create_client(api_keys="configured")
    assert "ovf_" not in overflight("serve --host 0.0.0.0").output
    assert create_client().get("/v1/history", headers=build_auth_header(key)).status_code == 401


PROXY_HEADERS = (
    *("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"),
    *("X-Forwarded-Prefix", "X_Forwarded_For", "X-Real-IP", "X-Client-IP", "True-Client-IP"),
    *("CF-Connecting-IP", "X-Original-URL", "X-Envoy-External-Address", "Tailscale-User-Login"),
)


def test_a_proxied_request_needs_a_key(create_client):
    client = create_client()
    for name in PROXY_HEADERS:
        for value in ("127.0.0.1", ""):
            response = client.post("/v1/noise/predict", json=EVENT, headers={name: value})
            assert response.status_code == 403, name
            assert "overflight keys add" in response.json()["detail"]
    direct_headers = {"X-Request-ID": "1", "X-Requested-With": "fetch", "traceparent": "00"}
    assert client.get("/v1/history", headers=direct_headers).json()["items"] == []
    headers = dict.fromkeys(PROXY_HEADERS, "127.0.0.1") | build_auth_header("secret")
    assert create_client(api_keys="secret").get("/v1/history", headers=headers).status_code == 200
