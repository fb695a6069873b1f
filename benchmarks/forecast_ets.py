"""statsforecast's AutoETS, for `benchmarks.forecast` to run in a separate environment.

Reads a gapless series as JSON, fits once to its earlier part and writes every one-step forecast.
"""

import json
import sys

import numpy as np
from statsforecast.models import AutoETS

if __name__ == "__main__":
    job = json.load(sys.stdin)
    levels = np.array(job["levels"])
    model = AutoETS(season_length=job["season"]).fit(levels[: job["train_length"]])
    json.dump(model.forward(levels, h=1, fitted=True)["fitted"].tolist(), sys.stdout)
