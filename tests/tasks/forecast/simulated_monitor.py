"""A simulated monitor in Amsterdam, with helpers to train on its log and to request forecasts."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from overflight.formats.json_codec import read_records
from overflight.formats.table import Table
from overflight.tasks.forecast import TASK
from overflight.tasks.responses import build_responses, list_responses
from overflight.tasks.scoring import score_batch
from overflight.tasks.training import train_task

AMSTERDAM = ZoneInfo("Europe/Amsterdam")
START = datetime(2025, 3, 3, tzinfo=UTC)  # four weeks before the clocks go forward
TEST_START = datetime(2025, 5, 5, 6, tzinfo=UTC)


def get_typical_level_db(timestamp):
    return 65 if 7 <= timestamp.astimezone(AMSTERDAM).hour < 22 else 48


def generate_log(count, start=START, minutes=60, zone=AMSTERDAM, seed=0):
    """Return readings that are high from 07 to 22 h, with AR(1) noise. Naive if `zone` is None."""
    rng, noise, readings = np.random.default_rng(seed), 0, []
    for step in range(count):
        timestamp, noise = start + timedelta(minutes=step * minutes), 0.7 * noise + rng.normal()
        local_time = timestamp.astimezone(zone or AMSTERDAM)
        local_time = local_time if zone else local_time.replace(tzinfo=None)
        readings.append(
            {"time": local_time.isoformat(), "level_db": get_typical_level_db(timestamp) + noise}
        )
    return readings


def train_forecast(readings, **options):
    return train_task(TASK, Table(*read_records(readings, TASK.training)), options)


def predict_all(model, requests):
    return list_responses(
        build_responses(TASK.response, score_batch(model, *read_records(requests, TASK.request)))
    )


def predict_one(model, readings, horizon=1, monitor="monitor"):
    return predict_all(model, [{"monitor": monitor, "readings": readings, "horizon": horizon}])[0]


def score_request(model, readings, horizon=1, monitor="monitor"):
    request = {"monitor": monitor, "readings": readings, "horizon": horizon}
    return score_batch(model, *read_records([request], TASK.request))


def get_step_values(response, name="level_db"):
    return np.array([step[name] for step in response["steps"]])


def get_expected_levels_db(response):
    return np.array(
        [
            get_typical_level_db(datetime.fromisoformat(time))
            for time in get_step_values(response, "time")
        ]
    )
