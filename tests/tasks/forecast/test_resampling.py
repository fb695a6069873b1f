import numpy as np
import pytest

from overflight.tasks.forecast.features.series import resample_levels


def resample_to_ten_minutes(times_s, levels_db):
    intervals, levels, _ = resample_levels(
        np.array(times_s, float), np.array(levels_db, float), 600
    )
    return dict(zip(intervals.tolist(), levels.tolist(), strict=True))


@pytest.mark.parametrize("stamp_s", [0, 30, -1])
def test_levels_are_averaged_by_energy_at_any_timestamp_phase(stamp_s):
    levels = resample_to_ten_minutes(600 + stamp_s + np.arange(10) * 60, [50] * 9 + [70])
    assert levels == {1: pytest.approx(10 * np.log10(0.9e5 + 0.1e7))}


def test_readings_are_weighted_by_duration():
    times = [*range(0, 900, 60), *range(900, 1200)]
    levels = resample_to_ten_minutes(times, [70] * 15 + [50] * 300)
    assert levels[1] == pytest.approx(10 * np.log10((1e7 + 1e5) / 2), abs=0.7)


def test_an_interval_that_is_less_than_half_measured_is_a_gap():
    minutes = [*range(10), 10, 14, 18, *range(20, 25), *range(40, 50)]
    levels = resample_to_ten_minutes(np.array(minutes) * 60, [60] * len(minutes))
    assert levels == pytest.approx({0: 60, 1: np.nan, 2: 60, 4: 60}, nan_ok=True)


def test_invalid_level_is_excluded_from_the_average():
    assert resample_to_ten_minutes(np.arange(10) * 60, [60, np.nan] * 5) == {0: pytest.approx(60)}


def test_duplicate_reading_adds_no_weight_or_coverage():
    minutes = np.array([0, 0, 0, *range(1, 10), 10, 10, 10, 11, 11, 11])
    levels = resample_to_ten_minutes(minutes * 60, [70] * 3 + [50] * 15)
    assert levels == pytest.approx({0: 10 * np.log10(0.9e5 + 0.1e7), 1: np.nan}, nan_ok=True)
