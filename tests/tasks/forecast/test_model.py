import numpy as np
import pytest

from overflight.tasks.forecast import TASK
from tests.tasks.forecast.simulated_monitor import (
    TEST_START,
    generate_log,
    get_expected_levels_db,
    get_step_values,
    predict_all,
    predict_one,
    score_request,
    train_forecast,
)

pytestmark = pytest.mark.filterwarnings("error")

CHUNK_CELLS = "overflight.tasks.forecast.components.blend.MAX_CHUNK_CELLS"


def test_intervals_cover_90_percent_and_widen_with_the_lead(model):
    readings = generate_log(1500, TEST_START, seed=1)
    starts = range(0, len(readings) - 42)
    responses = predict_all(
        model,
        [{"monitor": "monitor", "readings": readings[s : s + 18], "horizon": 24} for s in starts],
    )
    actual = np.array(
        [[reading["level_db"] for reading in readings[s + 18 : s + 42]] for s in starts]
    )
    lower, upper = (
        np.array([get_step_values(a, end) for a in responses]) for end in ("lower_db", "upper_db")
    )
    np.testing.assert_allclose(((lower <= actual) & (actual <= upper)).mean(axis=0), 0.9, atol=0.05)
    assert (upper - lower)[:, 5].mean() > 1.2 * (upper - lower)[:, 0].mean()


def test_level_shift_is_followed_and_a_spike_is_clipped(model):
    readings = generate_log(18, TEST_START)
    louder = [reading | {"level_db": reading["level_db"] + 15} for reading in readings]
    baseline, shifted = get_step_values(predict_one(model, readings)), predict_one(model, louder)
    assert get_step_values(shifted) - baseline == pytest.approx(15, abs=1)
    assert "level_shift" in shifted["warning_codes"]
    assert (
        get_step_values(predict_one(model, [*readings[:-1], readings[-1] | {"level_db": 110}]))
        < baseline + 4
    )


def test_unknown_monitor_is_forecast_from_its_readings(model):
    readings = [
        reading | {"level_db": reading["level_db"] + 20}
        for reading in generate_log(24 * 7, TEST_START)
    ]
    response = predict_one(model, readings, horizon=24, monitor="new")
    assert np.abs(get_step_values(response) - 20 - get_expected_levels_db(response)).mean() < 2.5
    assert "unknown_monitor" in response["warning_codes"]


@pytest.mark.parametrize(
    ("readings", "overrides", "code", "parameters"),
    [
        (generate_log(18), {"horizon": 25}, "horizon_too_long", {"max_horizon": 24}),
        (
            generate_log(5),
            {"monitor": "monitr"},
            "too_few_readings",
            {"min_count": 6, "lag_count": 18, "step_min": 60},
        ),
        (
            [{"time": "2025-05-05T06:00:00Z", "level_db": 0}],
            {},
            "no_measured_interval",
            {"min_db": 10, "max_db": 150},
        ),
    ],
)
def test_rejected_request_states_the_requirement(model, readings, overrides, code, parameters):
    [error] = score_request(model, readings, **overrides).row_errors
    assert error.reason.code == code
    assert parameters.items() <= error.reason.parameters.items()


def test_response_is_independent_of_other_requests(model):
    requests = [
        {
            "monitor": monitor,
            "readings": generate_log(count, TEST_START, seed=count),
            "horizon": horizon,
        }
        for monitor in ("monitor", "new")
        for count, horizon in ((7, 1), (18, 1), (200, 1), (30, 24))
    ]
    assert predict_all(model, requests) == [
        predict_all(model, [request])[0] for request in requests
    ]


def test_row_order_is_kept_across_chunks_horizons_and_rejections(model, monkeypatch):
    requests = [
        {
            "monitor": "monitor",
            "readings": generate_log(row + 10, TEST_START, seed=row),
            "horizon": horizon,
        }
        for row, horizon in enumerate([1, 2, 25, 1] * 5)
    ]
    expected = [predict_all(model, [request])[0] for request in requests]
    monkeypatch.setattr(CHUNK_CELLS, 1000)
    assert predict_all(model, requests) == expected
    assert ["error" in response for response in expected] == [False, False, True, False] * 5


def test_intervals_do_not_depend_on_how_the_backtest_is_chunked(monkeypatch):
    unchunked = TASK.load_model(train_forecast(generate_log(200)).parameters)
    monkeypatch.setattr(CHUNK_CELLS, 30_000)
    chunked = TASK.load_model(train_forecast(generate_log(200)).parameters)
    assert predict_one(chunked, generate_log(18, TEST_START), horizon=24) == predict_one(
        unchunked, generate_log(18, TEST_START), horizon=24
    )
