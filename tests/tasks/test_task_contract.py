"""The rules that every task in the registry must follow."""

import copy
import dataclasses
import io
from functools import cache

import joblib
import numpy as np
import pytest

from overflight.formats.json_codec import read_records
from overflight.formats.table import Table
from overflight.schema.fields import FieldType
from overflight.storage.artifacts import decode_parameters, encode_parameters
from overflight.storage.unpickling import load_plain_data
from overflight.tasks.registry import TASKS
from overflight.tasks.responses import build_responses, list_responses
from overflight.tasks.scoring import score_batch
from overflight.tasks.training import generate_sample_rows, train_task

TRAINING_ROW_COUNT = 600
REQUEST_COUNT = 12

pytestmark = pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)


def generate_training_rows(task):
    return generate_sample_rows(task).take(slice(TRAINING_ROW_COUNT))


@cache
def train_once(task):
    """Return the training result, and the rows as they were after training."""
    rows = generate_training_rows(task)
    return train_task(task, Table(rows), seed=3), rows


def generate_requests(task):
    """Return different requests: unseen sample rows, or variations of the example."""
    list_field = next((f for f in task.request.fields if f.field_type is FieldType.LIST), None)
    if list_field is None:
        rows = generate_sample_rows(task, seed=1).take(slice(REQUEST_COUNT))
        return task.request.build_batch(rows.columns, REQUEST_COUNT)
    items = task.example[list_field.name]
    starts = [index % len(items) for index in range(REQUEST_COUNT)]
    records = [{**task.example, list_field.name: items[start:]} for start in starts]
    return read_records(records, task.request)[0]


def predict_rows(task, parameters, requests):
    scored = score_batch(task.load_model(parameters), requests, [])
    assert not scored.row_errors
    return list_responses(build_responses(task.response, scored))


def test_parameters_are_frozen_and_survive_a_round_trip_through_plain_data(task):
    parameters, requests = train_once(task)[0].parameters, generate_requests(task)
    assert type(parameters) is task.parameters_type
    assert task.parameters_type.__dataclass_params__.frozen
    joblib.dump(encode_parameters(parameters), file := io.BytesIO(), compress=("zlib", 1))
    restored = decode_parameters(task, load_plain_data(file.getvalue()))
    np.testing.assert_equal(encode_parameters(restored), encode_parameters(parameters))
    assert predict_rows(task, restored, requests) == predict_rows(task, parameters, requests)


def test_a_row_alone_equals_the_row_in_a_batch(task):
    parameters, requests = train_once(task)[0].parameters, generate_requests(task)
    in_batch = predict_rows(task, parameters, requests)
    alone = [
        predict_rows(task, parameters, requests.take(np.array([index])))[0]
        for index in range(len(requests))
    ]
    assert alone == in_batch
    assert any(response != in_batch[0] for response in in_batch)


def test_training_and_prediction_do_not_mutate_their_inputs(task):
    result, rows = train_once(task)
    np.testing.assert_equal(rows.columns, generate_training_rows(task).columns)
    requests = generate_requests(task)
    expected_requests, expected_parameters = copy.deepcopy((requests, result.parameters))
    predict_rows(task, result.parameters, requests)
    np.testing.assert_equal(dataclasses.asdict(requests), dataclasses.asdict(expected_requests))
    np.testing.assert_equal(
        encode_parameters(result.parameters), encode_parameters(expected_parameters)
    )


def test_any_optional_field_may_be_missing(task):
    parameters, requests = train_once(task)[0].parameters, generate_requests(task)
    # With every other field present, each of these can be omitted alone.
    omitted = [(field.name,) for field in task.request.fields if not field.required]
    grouped = {n for rule in task.request.required_groups for group in rule.groups for n in group}
    omitted.append(tuple(name for (name,) in omitted if name not in {*grouped, *task.example}))
    for names in omitted:
        columns = {name: column for name, column in requests.columns.items() if name not in names}
        partial = task.request.build_batch(columns, len(requests))
        assert not task.request.validate_batch(partial), names
        for response in predict_rows(task, parameters, partial):
            assert None not in response.values(), names


def test_the_same_seed_gives_the_same_model(task):
    repeated = train_task(task, Table(generate_training_rows(task)), seed=3)
    np.testing.assert_equal(
        encode_parameters(repeated.parameters), encode_parameters(train_once(task)[0].parameters)
    )
