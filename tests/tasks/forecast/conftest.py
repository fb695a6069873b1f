import pytest

from overflight.tasks.forecast import TASK
from tests.tasks.forecast.simulated_monitor import generate_log, train_forecast


@pytest.fixture(scope="session")
def hourly_result():
    return train_forecast(generate_log(24 * 50))


@pytest.fixture(scope="session")
def model(hourly_result):
    return TASK.load_model(hourly_result.parameters)
