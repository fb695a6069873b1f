"""Release 0.2.0's model data and predictions for each method, on simulated training rows."""

from pathlib import Path

import joblib
import pytest

from overflight.storage.artifact_upgrade import upgrade_model_data
from overflight.storage.artifacts import decode_parameters
from overflight.tasks.congestion import TASK


@pytest.mark.parametrize("method", ["ordered", "fcm", "stacking"])
def test_an_upgraded_model_predicts_and_describes_itself_as_before(method):
    stored = joblib.load(Path(__file__).with_name("simulated_models_0.2.0.joblib"))[method]
    data = upgrade_model_data(TASK.name, stored["model"])
    model = TASK.load_model(decode_parameters(TASK, data))

    prediction = model.predict(TASK.request.build_batch(stored["requests"]))

    assert prediction.columns["probabilities"] == pytest.approx(stored["probabilities"], abs=1e-12)
    assert model.describe() == stored["facts"]
