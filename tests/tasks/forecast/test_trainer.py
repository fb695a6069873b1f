import json

import pytest

from overflight.tasks.forecast import TASK
from tests.tasks.forecast.simulated_monitor import (
    TEST_START,
    generate_log,
    get_step_values,
    predict_one,
    train_forecast,
)

pytestmark = pytest.mark.filterwarnings("error")


def test_error_is_near_the_noise_floor_and_below_the_baselines(hourly_result):
    errors = {
        name: scores["rmse_db"]
        for name, scores in hourly_result.validation.evaluation.scores.items()
    }
    assert errors["model"] < min(1.1, errors["persistence"], errors["gradient_boosting"])


@pytest.mark.parametrize("method", ["blend", "cluster-svr", "svr"])
@pytest.mark.parametrize("constant", [False, True])
def test_every_method_trains_on_fifty_rows_and_forecasts_one_day(method, constant):
    readings = [
        reading | {"level_db": 55} if constant else reading
        for reading in generate_log(50, minutes=10)
    ]
    model = TASK.load_model(train_forecast(readings, method=method).parameters)
    response = predict_one(model, readings[-18:], horizon=144)
    assert (get_step_values(response, "lower_db") < get_step_values(response)).all()
    assert ((get_step_values(response) > 44) & (get_step_values(response) < 70)).all()
    assert "uncalibrated_horizon" in response["warning_codes"]
    assert json.loads(json.dumps(model.describe(), allow_nan=False))["method"] == method


def test_cluster_svr_fits_the_daily_pattern_from_lags_alone():
    result = train_forecast(generate_log(24 * 12), method="cluster-svr")
    metadata, scores = (
        TASK.load_model(result.parameters).describe(),
        result.validation.evaluation.scores,
    )
    assert 2 <= metadata["clusters"] <= 5
    assert metadata["monitors_with_a_profile"] == []
    assert scores["model"]["rmse_db"] < 0.6 * scores["persistence"]["rmse_db"]


def test_monitors_are_fitted_and_split_separately():
    first = [reading | {"monitor": "first"} for reading in generate_log(100)]
    second = [
        {**reading, "monitor": "second", "level_db": 80}
        for reading in generate_log(100, TEST_START)
    ]
    brief = [reading | {"monitor": "brief"} for reading in generate_log(3)]
    outlier = {"monitor": "first", "time": "1970-01-01T00:00:00Z", "level_db": 50}
    result = train_forecast([*second, *brief, *first[::-1], outlier])
    model = TASK.load_model(result.parameters)
    assert sorted(result.validation.test_rows["monitor"]) == ["first"] * 20 + ["second"] * 20
    assert model.describe()["monitors_too_short_to_learn"] == ["brief"]
    assert (
        get_step_values(
            predict_one(model, [{"time": "2025-06-01", "level_db": 80}], monitor="second")
        )
        == 80
    )
