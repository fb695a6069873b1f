"""The table of training methods."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from overflight.schema.batch import Array, Mask
from overflight.tasks.noise.cleaning import TrainingSet
from overflight.tasks.noise.components import blend
from overflight.tasks.noise.components.blend_training import fit_blend
from overflight.tasks.noise.components.per_type_ensemble import fit_type_models, predict_type_models
from overflight.tasks.noise.features import Features
from overflight.tasks.noise.parameters import BlendParameters, PerTypeParameters, TrainingCoverage


@dataclass(frozen=True)
class Method:
    """How a correction to Doc 29 is fitted and evaluated."""

    fit_correction: Callable[
        [TrainingSet, np.random.Generator], BlendParameters | PerTypeParameters
    ]
    # The first argument is the result of `fit_correction`; the last marks the candidates needed.
    predict_candidates: Callable[[Any, TrainingCoverage, Features, Mask], blend.Candidates]
    candidates: tuple[str, ...] = ()
    compute_prior_weights: Callable[[int], Array] = lambda row_count: np.empty(0)
    # (correction in dB, decades outside the training range) -> the correction to apply
    fade_correction: Callable[[Array, Array], Array] = lambda correction_db, _: correction_db


def _build_paper_method(**ensemble_options: Any) -> Method:
    return Method(partial(fit_type_models, **ensemble_options), predict_type_models)


DEFAULT_METHOD = "ensemble"
METHODS = {
    DEFAULT_METHOD: Method(
        fit_blend,
        blend.predict_candidates,
        blend.CANDIDATES,
        blend.compute_prior_weights,
        blend.fade_correction,
    ),
    "surfaces": _build_paper_method(network_count=0, round_count=0),
    "networks": _build_paper_method(surface_count=0, round_count=0),
    "observational": _build_paper_method(round_count=3),  # the paper gives no number of rounds
}
