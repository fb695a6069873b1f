import json
from datetime import UTC, datetime

import pytest

from overflight.storage.model_registry import get_model_registry
from overflight.tasks.registry import TASKS
from overflight.tasks.training import train_default_model

EVENT = TASKS["noise"].example


def predict_one(client, task="noise", **options):
    return client.post(f"/v1/{task}/predict", json=TASKS[task].example, **options).json()


def list_ids(client, **filters):
    return [item["id"] for item in client.get("/v1/history", params=filters).json()["items"]]


def test_the_history_holds_the_request_and_the_response_as_they_were_sent(client):
    response = predict_one(client, headers={"X-Request-ID": "mine-1"})
    record = client.get(f"/v1/history/{response['id']}").json()
    assert (record["request"], record["answer"], record["model"]) == (
        EVENT,
        response,
        response["model"],
    )
    assert record["request_id"] == "mine-1"


def test_a_batch_is_one_record_whose_rows_can_be_addressed(client):
    rows = [EVENT | {"distance_m": 2000 + row} for row in range(300)]
    response = client.post("/v1/noise/batch", json={"rows": rows}).json()
    assert list_ids(client) == [response["id"]]
    assert client.get(f"/v1/history/{response['id']}").json()["answer"] == response
    record = client.get(f"/v1/history/{response['id']}/rows/299").json()
    assert (record["request"], record["answer"]) == (rows[299], response["rows"][299])
    assert client.get(f"/v1/history/{response['id']}/rows/300").status_code == 404


def test_pages_give_every_record_once_while_more_arrive(client):
    ids, listed_ids, query = [predict_one(client)["id"] for _ in range(7)], [], {"limit": 3}
    while True:
        page = client.get("/v1/history", params=query).json()
        listed_ids += [item["id"] for item in page["items"]]
        if page["next"] is None:
            break
        query["cursor"] = page["next"]
        predict_one(client)
    assert listed_ids == ids[::-1]


def test_the_history_filters_by_task_version_and_time(client):
    noise, between, fuel = (
        predict_one(client),
        datetime.now(UTC).isoformat(),
        predict_one(client, "fuel"),
    )
    assert list_ids(client, task="fuel") == list_ids(client, since=between) == [fuel["id"]]
    assert list_ids(client, version=noise["model"]["version"]) == [noise["id"]]
    assert list_ids(client, until=between, since="0001-01-01T00:00:00Z") == [noise["id"]]


@pytest.mark.parametrize(
    ("path", "status"),
    [("/nothing", 404), ("/%00", 404), ("?cursor=x", 422), ("?task=x", 422), ("?tsak=fuel", 422)],
)
def test_what_is_not_in_the_history_is_a_problem(client, path, status):
    assert client.get(f"/v1/history{path}").json()["status"] == status


@pytest.mark.parametrize(("route", "body"), [("predict", EVENT), ("batch", {"rows": [EVENT]})])
def test_a_retry_gets_the_first_response_and_is_recorded_once(client, models_dir, route, body):
    def post_with_key(key, body):
        return client.post(f"/v1/noise/{route}", json=body, headers={"Idempotency-Key": key})

    first = post_with_key("a", body).json()
    get_model_registry(models_dir, "noise").add_version(train_default_model(TASKS["noise"]))
    client.post("/v1/models/noise/activate", json={"version": "latest"})
    assert post_with_key("a", body).json() == first
    assert list_ids(client) == [first["id"]]
    assert post_with_key("b", body).json()["model"] != first["model"]
    other = {"rows": []} if route == "batch" else EVENT | {"metric": "lamax"}
    assert post_with_key("a", other).json()["code"] == "idempotency_key_reused"


def test_a_list_omits_the_contents_of_large_predictions(client):
    padded = json.dumps(EVENT) + " " * 100_000  # which compresses to a few bytes
    large = client.post("/v1/noise/predict", content=padded).json()
    small = predict_one(client)
    assert [item["answer"] for item in client.get("/v1/history").json()["items"]] == [small, None]
    assert client.get(f"/v1/history/{large['id']}").json()["answer"] == large
    assert client.get("/v1/models/noise/monitoring").is_success


def test_another_request_under_a_used_key_is_rejected_before_it_is_processed(create_client):
    client, key = create_client(), {"Idempotency-Key": "a"}
    client.post("/v1/noise/batch", json={"rows": [EVENT]}, headers=key)
    assert (
        client.post("/v1/noise/batch", json=7, headers=key).json()["code"]
        == "idempotency_key_reused"
    )
