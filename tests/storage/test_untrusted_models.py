"""A models directory from an untrusted source runs no code and reaches no other file."""

import io
import json
import os
import pickle
import shutil
from hashlib import sha256
from pathlib import Path

import joblib
import numpy as np
import pytest

from overflight.storage.unpickling import load_plain_data
from overflight.tasks.registry import TASKS

RELEASED_FILES = sorted(
    Path(__file__).parents[1].glob("compatibility/released/*/models/*/*/*.joblib")
)


class Call:
    """Pickles as a call of `function`, followed by BUILD if `state` is given."""

    def __init__(self, function, *arguments, state=None):
        self.reduction = (function, arguments, state)

    def __reduce__(self):
        return self.reduction


def dump_joblib(value, compress=("zlib", 1)):
    joblib.dump(value, buffer := io.BytesIO(), compress=compress)
    return buffer.getvalue()


def get_version_directory(models_dir):
    (directory,) = (models_dir / "noise").glob("[0-9]*")
    return directory


def replace_file(models_dir, name, content):
    """Replace a file of the noise model, and its digest in the card."""
    directory = get_version_directory(models_dir)
    (directory / name).write_bytes(content)
    card = json.loads((directory / "card.json").read_text())
    card["sha256"][name] = sha256(content).hexdigest()
    (directory / "card.json").write_text(json.dumps(card))


CANARY_ENCODERS = {
    "plain pickle": pickle.dumps,
    "uncompressed": lambda canary: dump_joblib({"a": canary}, 0),
    "zlib": lambda canary: dump_joblib({"a": canary}),
    "gzip": lambda canary: dump_joblib({"a": canary}, "gzip"),
    "object array": lambda canary: dump_joblib({"a": np.array(["text", canary], object)}),
    "structured dtype": lambda canary: dump_joblib({"a": np.array([(1, canary)], "i8,O")}),
    "dtype metadata": lambda canary: dump_joblib({"a": np.dtype("f8", metadata={"a": canary})}),
}


@pytest.mark.parametrize("encode", CANARY_ENCODERS.values(), ids=CANARY_ENCODERS)
def test_the_cli_rejects_a_model_that_would_run_code(overflight, models_dir, tmp_path, encode):
    marker = tmp_path / "marker"
    content = encode(Call(os.mkdir, str(marker)))
    replace_file(models_dir, "model.joblib", content)
    assert "not plain data" in overflight("models activate noise latest", status=1).output
    assert not marker.exists()
    joblib.load(io.BytesIO(content))
    assert marker.exists()  # the canary works


@pytest.mark.parametrize("name", ["model.joblib", "rows.joblib"])
def test_the_server_rejects_it_and_serves_the_other_tasks(
    create_client, models_dir, tmp_path, name
):
    marker = tmp_path / "marker"
    replace_file(models_dir, name, CANARY_ENCODERS["object array"](Call(os.mkdir, str(marker))))
    client = create_client()
    client.post("/v1/noise/predict", json=TASKS["noise"].example)
    response = client.get("/v1/models/noise/monitoring")
    if name == "model.joblib":
        response = client.post("/v1/noise/predict", json=TASKS["noise"].example)
    assert response.status_code == 503
    assert f"{name} was rejected" in response.json()["detail"]
    assert client.post("/v1/fuel/predict", json=TASKS["fuel"].example).status_code == 200
    assert not marker.exists()


RECONSTRUCT, RECONSTRUCT_ARGUMENTS, _ = np.empty(0).__reduce__()
MALFORMED_FILES = {
    "empty": b"",
    "truncated": dump_joblib({"a": np.arange(100)}, 0)[:-100],
    "not a dict": dump_joblib([1]),
    "object array over a buffer": pickle.dumps({"a": Call(np.ndarray, (1,), "O", bytes(8))}),
    "short object array": pickle.dumps(
        {"a": Call(RECONSTRUCT, *RECONSTRUCT_ARGUMENTS, state=(1, (9,), np.dtype("O"), False, []))}
    ),
}


@pytest.mark.parametrize("content", MALFORMED_FILES.values(), ids=MALFORMED_FILES)
def test_a_malformed_file_is_reported_by_name(overflight, models_dir, content):
    replace_file(models_dir, "model.joblib", content)
    assert "is corrupt: model.joblib" in overflight("models activate noise latest", status=1).output


def assert_identical(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert_identical(list(actual.items()), list(expected.items()))
    elif isinstance(expected, np.ndarray) and expected.dtype != object:
        np.testing.assert_array_equal(actual, expected, strict=True)
        assert (actual.flags.writeable, actual.flags.fnc) == (True, expected.flags.fnc)
    elif isinstance(expected, list | tuple | np.ndarray):
        for pair in zip(actual, expected, strict=True):
            assert_identical(*pair)
    else:
        assert repr(actual) == repr(expected)


def test_plain_data_loads_exactly_as_joblib_loads_it():
    dtypes = ("?", "u2", ">i4", "f4", "c16", "U3", "S2", "M8[us]", "m8[15m]")
    arrays = [np.arange(6).reshape(2, 3).astype(dtype) for dtype in dtypes]
    arrays += [arrays[3].T, arrays[3][:, ::2], np.empty((0, 3)), np.array(1.5)]
    scalars = [*(array.flat[1] for array in arrays[: len(dtypes)]), np.str_(""), None, b"a"]
    nested = np.array([*arrays, *scalars, arrays[0], {"a": (1, 2.5)}], object)
    content = dump_joblib({"arrays": arrays, "scalars": scalars, "nested": nested})
    for file_content in (content, *(path.read_bytes() for path in RELEASED_FILES)):
        assert_identical(load_plain_data(file_content), joblib.load(io.BytesIO(file_content)))


@pytest.mark.parametrize("template", ["../../outside/noise/{name}", "{outside}"])
def test_an_activation_cannot_name_another_directory(create_client, models_dir, tmp_path, template):
    directory = get_version_directory(models_dir)
    outside = shutil.copytree(directory, tmp_path / "outside/noise" / directory.name)
    log = models_dir / "noise/activations.json"
    version = template.format(name=directory.name, outside=outside)
    log.write_text(log.read_text().replace(directory.name, version))
    assert "has no version" in create_client().get("/health/ready").json()["unavailable"]["noise"]


def test_a_file_name_in_the_card_is_never_opened(create_client, models_dir):
    replace_file(models_dir, "../../../outside.joblib", b"not a model")
    assert create_client().get("/health/ready").json()["status"] == "ok"


def test_an_activation_does_not_write_through_a_symbolic_link(overflight, models_dir, tmp_path):
    (target := tmp_path / "outside.txt").write_text("unchanged")
    (models_dir / "noise/activations.draft").symlink_to(target)
    overflight("models activate noise latest")
    assert target.read_text() == "unchanged"
