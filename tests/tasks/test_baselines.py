import numpy as np
import pytest

from overflight.schema.batch import RecordBatch, build_object_array
from overflight.schema.fields import FieldSpec, FieldType
from overflight.tasks.baselines import predict_boosting, predict_group_means


def build_rows(sites, kinds):
    return RecordBatch({"site": build_object_array(sites), "kind": build_object_array(kinds)})


def test_a_new_group_gets_the_mean_of_the_wider_one():
    earlier, target = build_rows("aaabb", "xxyxx"), np.array([1, 3, 8, 20, np.nan])
    means = predict_group_means(earlier, target, build_rows("aac", "xzx"), ("site", "kind"))
    assert means.tolist() == [2, 4, 8]


def test_boosting_learns_names_and_answers_for_new_ones():
    fields = [FieldSpec(name, FieldType.TEXT, "") for name in ("site", "kind")]
    earlier = build_rows("abc" * 100, [None] * 300)
    answers = predict_boosting(
        earlier, np.tile([1.0, 9, 4], 100), build_rows("bca?", "xxxx"), fields
    )
    assert answers[:3] == pytest.approx([9, 4, 1], abs=0.01)
    assert 1 <= answers[3] <= 9
