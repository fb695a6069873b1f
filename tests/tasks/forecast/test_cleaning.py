from datetime import timedelta

import numpy as np
import pytest

from overflight.formats.json_codec import read_records
from overflight.tasks.forecast import TASK
from tests.tasks.forecast.simulated_monitor import START, TEST_START, generate_log, train_forecast

pytestmark = pytest.mark.filterwarnings("error")


def test_training_outliers_raise_the_error_by_under_5_percent(model):
    readings, rng = generate_log(24 * 50), np.random.default_rng(0)
    for index in rng.choice(len(readings), len(readings) // 50, replace=False):
        readings[index]["level_db"] = rng.uniform(20, 130)
    test_rows, _ = read_records(generate_log(1000, TEST_START, seed=2), TASK.training)
    clean, contaminated = (
        TASK.evaluate_model(candidate, test_rows, None).scores["model"]["rmse_db"]
        for candidate in (model, TASK.load_model(train_forecast(readings).parameters))
    )
    assert contaminated < 1.05 * clean


def test_isolated_peaks_in_a_one_minute_log_are_counted_and_excluded():
    readings, rng = generate_log(1440 * 3, minutes=1), np.random.default_rng(0)
    test_rows, _ = read_records(
        generate_log(1440, START + timedelta(days=3), 1, seed=2), TASK.training
    )
    clean = TASK.load_model(train_forecast(readings).parameters)
    for reading in readings[25::50]:
        reading["level_db"] = rng.uniform(80, 130)
    contaminated = TASK.load_model(train_forecast(readings + readings[:100]).parameters)
    counts = [m.describe()["wild_readings_not_learnt_from"] for m in (clean, contaminated)]
    assert counts == [0, 86 + 2]
    errors = [
        TASK.evaluate_model(m, test_rows, None).scores["model"]["rmse_db"]
        for m in (clean, contaminated)
    ]
    assert errors[1] < 1.05 * errors[0]


def test_aircraft_in_a_one_minute_log_are_not_outliers():
    readings = generate_log(600, minutes=1)
    for flight, minute in enumerate(range(5, 595, 9)):
        for reading in readings[minute : minute + 1 + (flight % 3 == 0)]:
            reading["level_db"] = 85 if flight % 3 else 82
    assert (
        TASK.load_model(train_forecast(readings).parameters).describe()[
            "wild_readings_not_learnt_from"
        ]
        == 0
    )
