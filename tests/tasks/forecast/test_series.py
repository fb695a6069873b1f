from datetime import UTC, datetime, timedelta

import pytest

from overflight.formats.loader import load_table
from overflight.formats.table import InputFile
from overflight.schema.validation import InputError, count_by_reason
from overflight.tasks.forecast import TASK
from tests.tasks.forecast.simulated_monitor import START, generate_log, train_forecast

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("minutes", [(60, 10), (10, 60)])
def test_log_with_two_spacings_uses_the_coarser_step(minutes):
    counts = [300 if step == 60 else 360 for step in minutes]
    change = START + timedelta(minutes=minutes[0] * counts[0])
    result = train_forecast(
        generate_log(counts[0], START, minutes[0]) + generate_log(counts[1], change, minutes[1])
    )
    steps = [
        TASK.load_model(parameters).describe()["step_min"]
        for parameters in (result.validation.parameters, result.parameters)
    ]
    assert steps == [60, 60]


@pytest.mark.parametrize(("month", "day", "gaps", "repeats"), [(3, 28, 3, 0), (10, 24, 2, 1)])
def test_naive_log_statistics_count_clock_changes_and_gaps(month, day, gaps, repeats):
    readings = generate_log(100, datetime(2025, month, day, tzinfo=UTC), zone=None)
    readings[10]["level_db"], readings[20]["level_db"] = 0, 800
    result = train_forecast(readings)
    metadata = TASK.load_model(result.parameters).describe()
    assert (metadata["clock_changes"], metadata["gaps"], metadata["repeated_times"]) == (
        1,
        gaps,
        repeats,
    )
    assert count_by_reason(result.excluded) == {"level_db must be a number from 10 to 150 dB": 2}


def test_zero_level_in_a_file_is_out_of_range():
    text = b"time,level_db\n2025-05-05 06:00,0\n2025-05-05 07:00,800\n2025-05-05 08:00,55\n"
    errors = load_table([InputFile("log.csv", text)], TASK.training).row_errors
    assert count_by_reason(errors) == {"level_db must be a number from 10 to 150 dB": 2}


@pytest.mark.parametrize(
    ("minutes", "step", "step_min"), [(1, None, 10), (15, None, 15), (5, "30min", 30), (1, "5", 5)]
)
def test_step_is_inferred_unless_the_option_is_set(minutes, step, step_min):
    result = train_forecast(generate_log(60 * step_min // minutes, minutes=minutes), step=step)
    metadata = TASK.load_model(result.parameters).describe()
    assert (metadata["step_min"], metadata["intervals"]) == (step_min, 60)


@pytest.mark.parametrize(
    ("readings", "step", "reason"),
    [
        (generate_log(20), None, "needs 24 measured intervals"),
        (generate_log(60), "10min", "a reading every 60 min, too few for a step of 10 min"),
        (generate_log(60, minutes=180), None, "a reading every 180 min"),
        (generate_log(60), "7min", "step must be whole minutes that divide an hour"),
    ],
)
def test_untrainable_log_is_rejected_with_the_cause(readings, step, reason):
    with pytest.raises(InputError, match=reason):
        train_forecast(readings, step=step)
