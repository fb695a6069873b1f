import numpy as np
import pytest

from overflight.formats.json_codec import read_records, validate_options
from overflight.formats.table import Table
from overflight.tasks.base import OperationContext
from overflight.tasks.responses import build_responses, list_responses
from overflight.tasks.rules import TASK
from overflight.tasks.scoring import score_batch
from overflight.tasks.training import train_task


@pytest.fixture(scope="session")
def training_result():
    """On the sample's EPNL, with one airline made much louder so that it becomes a child node."""
    rows = TASK.generate_training_rows(0)
    rows = rows.replace(epnl_db=rows["epnl_db"] + 4 * (rows["airline"] == "SMA"))
    return train_task(TASK, Table(rows), {"metric": "epnl"})


@pytest.fixture(scope="session")
def model(training_result):
    return TASK.load_model(training_result.parameters)


@pytest.fixture(scope="session")
def train_rules():
    def train_rules(events, **options):
        return train_task(TASK, Table(*read_records(events, TASK.training)), options)

    return train_rules


@pytest.fixture(scope="session")
def predict_all():
    def predict_all(model, *requests):
        return list_responses(
            build_responses(
                TASK.response, score_batch(model, *read_records(requests, TASK.request))
            )
        )

    return predict_all


@pytest.fixture(scope="session")
def run_operation():
    def run_operation(model, command, **options):
        operation = next(op for op in TASK.operations if op.command == command)
        return operation.run(
            OperationContext({}, validate_options(options, operation.options), lambda: model)
        )

    return run_operation


@pytest.fixture(scope="session")
def confounded(train_rules):
    """The quieter type mostly passes the louder monitor. EPNL is measured at that one alone."""
    rng = np.random.default_rng(0)
    events = []
    for _ in range(1500):
        quiet = rng.random() < 0.5
        close = rng.random() < (0.9 if quiet else 0.1)
        level_db = rng.normal(80 + 10 * close - 3 * quiet, 2)
        event = {"aircraft_type": "QQ1" if quiet else "LL1", "operation": "arrival"}
        event |= {"monitor": "<b>&Close" if close else "Away", "sel_db": level_db}
        events.append(event | ({"epnl_db": level_db + 5} if close and rng.random() < 0.3 else {}))
    return TASK.load_model(train_rules(events).parameters)
