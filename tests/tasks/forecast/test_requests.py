from datetime import UTC, timedelta, timezone

import pytest

from overflight.tasks.forecast import TASK
from tests.tasks.forecast.simulated_monitor import (
    AMSTERDAM,
    TEST_START,
    generate_log,
    get_step_values,
    predict_all,
    predict_one,
    score_request,
    train_forecast,
)

pytestmark = pytest.mark.filterwarnings("error")


def test_order_duplicates_and_finer_readings_do_not_change_the_response(model):
    readings = generate_log(18, TEST_START)
    finer = [
        reading | {"time": reading["time"].replace(":00:00+", f":{minute:02}:30+")}
        for reading in readings
        for minute in range(60)
    ]
    expected = predict_one(model, readings, horizon=3)
    assert expected["warnings"] == []
    for equivalent in (readings[::-1], readings + readings[-4:], finer):
        assert predict_one(model, equivalent, horizon=3) == expected


@pytest.mark.parametrize("level_db", [None, 0, 800, -99])
@pytest.mark.parametrize("index", [9, 16])
def test_out_of_range_reading_is_a_gap(model, level_db, index):
    readings = generate_log(18, TEST_START)
    before, after = readings[:index], readings[index + 1 :]
    with_invalid = [*before, readings[index] | {"level_db": level_db}, *after]
    response = predict_one(model, with_invalid)
    assert response["steps"] == predict_one(model, before + after)["steps"]
    assert get_step_values(response) == pytest.approx(
        get_step_values(predict_one(model, readings)), abs=1
    )
    assert "invalid_levels" in response["warning_codes"]


def test_trailing_gap_increases_the_lead(model):
    readings = generate_log(20, TEST_START)
    blanked = readings[:18] + [reading | {"level_db": None} for reading in readings[18:]]
    assert (
        predict_one(model, blanked)["steps"]
        == predict_one(model, readings[:18], horizon=3)["steps"][2:]
    )


def test_a_single_reading_is_enough_for_a_known_monitor(model):
    assert get_step_values(predict_one(model, generate_log(1, TEST_START))) == pytest.approx(
        65, abs=2
    )


@pytest.mark.parametrize("zone", [AMSTERDAM, None], ids=["zoned log", "log with no zone"])
def test_irregular_requests_in_one_batch_are_independent(zone):
    model = TASK.load_model(train_forecast(generate_log(100, zone=zone)).parameters)
    blank = [reading | {"level_db": None} for reading in generate_log(20, TEST_START)]
    histories = [
        generate_log(18, TEST_START, zone=UTC),
        generate_log(18, TEST_START, zone=None)[::-1],
        blank,
        generate_log(100, TEST_START, minutes=10),
        generate_log(18, TEST_START, zone=timezone(timedelta(hours=-5)))[:17] + blank[17:],
        generate_log(9, TEST_START) * 2,
    ]
    requests = [{"monitor": "monitor", "readings": history, "horizon": 2} for history in histories]
    responses = predict_all(model, requests)
    assert ["error" in response for response in responses] == [
        history is blank for history in histories
    ]
    assert responses == [predict_all(model, [request])[0] for request in requests]


def test_last_reading_with_insufficient_coverage_is_rejected(model):
    [error] = score_request(model, generate_log(18, TEST_START, minutes=1)).row_errors
    assert error.reason.code == "no_measured_interval"


def test_duplicate_and_gap_do_not_take_the_fast_path(model):
    readings = generate_log(18, TEST_START)
    del readings[15]
    assert predict_one(model, [readings[0], *readings]) == predict_one(model, readings)


def test_readings_over_a_week_old_are_not_used(model):
    readings = generate_log(24 * 9, TEST_START)
    assert predict_one(model, readings, horizon=24) == predict_one(
        model, readings[-168:], horizon=24
    )
    assert predict_one(model, readings, horizon=24) != predict_one(
        model, readings[-100:], horizon=24
    )
