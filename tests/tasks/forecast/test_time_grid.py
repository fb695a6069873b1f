from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

from overflight.tasks.forecast import TASK
from tests.tasks.forecast.simulated_monitor import (
    START,
    TEST_START,
    generate_log,
    get_expected_levels_db,
    get_step_values,
    predict_one,
    train_forecast,
)

pytestmark = pytest.mark.filterwarnings("error")


def test_profile_follows_local_time_across_a_future_clock_change(model):
    readings = generate_log(18, datetime(2025, 10, 25, 2, tzinfo=UTC), zone=UTC)
    response = predict_one(model, readings, horizon=24)
    np.testing.assert_allclose(get_step_values(response), get_expected_levels_db(response), atol=3)


@pytest.mark.parametrize(
    ("zone", "first"),
    [
        (UTC, "2025-05-06T00:00:00Z"),
        (timezone(timedelta(hours=5.5)), "2025-05-06T05:30:00+05:30"),
        (None, "2025-05-06T02:00:00"),
    ],
)
def test_forecast_is_independent_of_the_request_offset(model, zone, first):
    response = predict_one(model, generate_log(18, TEST_START, zone=zone), horizon=12)
    assert response["steps"][0]["time"] == first
    assert (
        get_step_values(response)
        == get_step_values(predict_one(model, generate_log(18, TEST_START), horizon=12))
    ).all()


@pytest.mark.parametrize(
    "extra_readings",
    [
        generate_log(1, datetime(2096, 1, 1, tzinfo=UTC)),
        generate_log(1, START + timedelta(days=35), zone=UTC),
        generate_log(24 * 40, START + timedelta(days=35), zone=UTC),
    ],
    ids=["an outlying year", "one row in UTC", "most rows in UTC"],
)
def test_zone_is_inferred_despite_outlying_timestamps(extra_readings):
    model = TASK.load_model(train_forecast(generate_log(24 * 35) + extra_readings).parameters)
    assert model.describe()["clock_changes"] == 1 + (extra_readings[0]["time"] > "2096")
    for month in (7, 12):
        response = predict_one(
            model, generate_log(18, datetime(2025, month, 1, tzinfo=UTC), zone=UTC), horizon=24
        )
        np.testing.assert_allclose(
            get_step_values(response), get_expected_levels_db(response), atol=3
        )


def test_winter_log_follows_summer_offsets_in_requests():
    model = TASK.load_model(train_forecast(generate_log(24 * 14)).parameters)
    response = predict_one(model, generate_log(18, TEST_START), horizon=24)
    np.testing.assert_allclose(get_step_values(response), get_expected_levels_db(response), atol=3)
    east = timezone(timedelta(hours=2))
    assert get_step_values(predict_one(model, generate_log(23, zone=east))) == get_step_values(
        predict_one(model, generate_log(23))
    )


def test_slots_follow_the_local_clock_across_a_change_and_the_end_of_the_week(model):
    change = int(datetime(2025, 10, 26, 2, tzinfo=UTC).timestamp()) // 3600
    origins = np.arange(change - 40, change + 40)
    expected = model.grid.compute_slots(origins + np.arange(-17, 7)[:, None])
    assert set(np.diff(expected, axis=0).ravel()) == {1, 0, -167}
    np.testing.assert_array_equal(model.grid.compute_slot_windows(origins, -17, 6), expected)


@pytest.mark.parametrize("day", [(2026, 3, 28), (2025, 10, 25)], ids=["spring", "autumn"])
def test_naive_step_times_follow_a_clock_change(model, day):
    readings = generate_log(42, datetime(*day, tzinfo=UTC), zone=None)
    response = predict_one(model, readings[:18], horizon=24)
    assert get_step_values(response, "time").tolist() == [
        reading["time"] for reading in readings[18:]
    ]
