import numpy as np
import pytest

from overflight.schema.batch import RecordBatch, build_object_array
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.services.monitoring import Drift, InputProfile


def compute_drift(field_type, training_values, request_values):
    profile = InputProfile(
        Schema((FieldSpec("x", field_type, ""),)), RecordBatch({"x": training_values})
    )
    return profile.compute_drift(RecordBatch({"x": request_values})).get("x")


@pytest.mark.parametrize("true_count", [5, 50, 95])
def test_shift_of_a_flag_is_the_change_in_its_frequency(true_count):
    training_values, request_values = (1.0 * (np.arange(100) < count) for count in (true_count, 30))
    assert compute_drift(FieldType.FLAG, training_values, request_values) == Drift(
        abs(true_count - 30) / 100, 0
    )


def test_out_of_range_numbers_and_new_categories_are_unseen():
    assert compute_drift(FieldType.NUMBER, np.arange(100.0), np.arange(50.0, 150)) == Drift(
        0.5, 0.5
    )
    assert compute_drift(
        FieldType.TEXT, build_object_array("ab" * 20), build_object_array("abbz" * 10)
    ) == Drift(0.25, 0.25)


def test_a_few_requests_show_no_drift():
    assert compute_drift(FieldType.NUMBER, np.arange(100.0), np.full(5, 900.0)) is None
