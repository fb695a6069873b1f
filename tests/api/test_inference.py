import json

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from overflight.tasks.registry import TASKS
from tests.support.server import Server


@pytest.fixture(scope="module")
def server(default_models, tmp_path_factory):
    with Server(default_models, f"sqlite:///{tmp_path_factory.mktemp('v2')}/history.db") as running:
        yield running


@pytest.fixture
def peer(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def build_tensors(rows, binary):
    inputs = []
    for name in rows[0]:
        cells = [json.dumps(r[name]) if isinstance(r[name], list) else r[name] for r in rows]
        array = np.array(cells, dtype=object if isinstance(cells[0], str) else None)
        tensor = triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
        inputs.append(tensor.set_data_from_numpy(array, binary_data=binary))
    return inputs


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("task", TASKS)
def test_tritons_client_gets_the_batch_routes_responses(server, peer, task, binary):
    rows = [TASKS[task].example] * 2
    result = peer.infer(task, build_tensors(rows, binary), request_id="mine")
    response = result.get_response()
    with server.client() as client:
        batch = client.post(f"/v1/{task}/batch", json={"rows": rows}).json()
        record = client.get(f"/v1/history/{response['parameters']['history_id']}").json()
    assert (response["id"], response["model_version"]) == ("mine", batch["model"]["version"])
    assert record["answer"]["rows"] == batch["rows"]
    for name, expected in batch["rows"][1].items():
        if name == "warning_codes":  # which has no tensor
            continue
        actual = result.as_numpy(name).tolist()[1]
        if isinstance(expected, dict):
            expected = list(expected.values())
        elif isinstance(expected, list):
            actual = json.loads(actual)
        assert actual == expected


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compressed_request_gets_the_same_prediction(peer, algorithm):
    inputs = build_tensors([TASKS["noise"].example], binary=True)
    result = peer.infer("noise", inputs, request_compression_algorithm=algorithm)
    assert result.as_numpy("level_db") == peer.infer("noise", inputs).as_numpy("level_db")


def test_health_bodies_have_the_fields_that_kserve_reads(server):
    with server.client() as client:
        assert client.get("/v2/health/live").json()["live"] is True
        assert client.get("/v2/health/ready").json()["ready"] is True
        assert client.get("/v2/models/noise/ready").json() == {"name": "noise", "ready": True}


def test_metadata_and_health_are_as_the_client_expects(peer):
    assert peer.is_server_live()
    assert peer.is_server_ready()
    assert peer.get_server_metadata()["name"] == "overflight"
    metadata = peer.get_model_metadata("noise")
    assert {"name": "distance_m", "datatype": "FP64", "shape": [-1]} in metadata["inputs"]
    assert peer.is_model_ready("noise", metadata["versions"][0])
    assert not peer.is_model_ready("noise", "1")


def test_an_invalid_row_has_an_error_and_an_invalid_request_raises_one(peer):
    valid = TASKS["noise"].example | {"speed_mps": np.nan}
    invalid = valid | {"distance_m": -1}
    result = peer.infer("noise", build_tensors([valid, invalid], binary=True))
    assert np.isnan(result.as_numpy("level_db")).tolist() == [False, True]
    assert "distance_m must be" in result.as_numpy("error")[1]
    with pytest.raises(InferenceServerException, match="distance_m must be"):
        peer.infer("noise", build_tensors([invalid], binary=True))
    with pytest.raises(InferenceServerException, match="the same n"):
        peer.infer(
            "noise", build_tensors([valid], True) + build_tensors([{"rain": True}] * 2, True)
        )
