import pytest

from overflight.formats.json_codec import read_records
from overflight.tasks.base import Fold, TrainingContext
from overflight.tasks.fuel import TASK
from overflight.tasks.scoring import score_batch
from overflight.tasks.training import train_default_model


@pytest.fixture(scope="session")
def sample_rows():
    return TASK.generate_training_rows(0)


@pytest.fixture(scope="session")
def train_rows(sample_rows):
    return sample_rows.take(slice(2000))


@pytest.fixture(scope="session")
def test_rows(sample_rows):
    return sample_rows.take(slice(2000, None))


@pytest.fixture(scope="session")
def fit_model():
    """Return a function that runs the trainer's steps on all of some rows."""

    def fit(rows, method="ensemble"):
        trainer, context = TASK.trainer, TrainingContext({"method": method})
        folds = [Fold(*map(rows.take, split)) for split in trainer.split_folds(rows)]
        selection = trainer.select_hyperparameters(rows, folds, context)
        parameters = trainer.fit_parameters(rows, selection, context)
        return TASK.load_model(trainer.calibrate_intervals(parameters, selection, None))

    return fit


@pytest.fixture(scope="session")
def trained_model(fit_model, train_rows):
    return fit_model(train_rows)


@pytest.fixture(scope="session")
def default_model():
    return TASK.load_model(train_default_model(TASK).parameters)


@pytest.fixture(scope="session")
def predict_one():
    """Return a function that gives a request's response with its warning codes, or its errors."""

    def predict(model, **request):
        result = score_batch(model, *read_records([request], TASK.request))
        if result.row_errors:
            return result.row_errors
        prediction = result.prediction
        columns = {**prediction.columns, **prediction.private()}
        warnings = [warning.code for warning, mask in prediction.warnings.items() if mask[0]]
        return {name: column[0] for name, column in columns.items()} | {"warnings": warnings}

    return predict
