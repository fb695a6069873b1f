"""The training methods by name. Each fits the regressor of one submodel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from overflight.schema.batch import Array
from overflight.schema.fields import FieldSpec, FieldType
from overflight.tasks.fuel.components.ensemble import (
    fit_ensemble,
    predict_ensemble,
    select_member_weights,
)
from overflight.tasks.fuel.components.standalone_rvm import fit_standalone, predict_standalone
from overflight.tasks.fuel.features import Estimate, Flights
from overflight.tasks.fuel.parameters import Hyperparameters

PHYSICS_METHOD = "physics"  # the default model's: nothing is fitted


@dataclass(frozen=True)
class Method:
    # (flights, sample weights, which flights are masked copies, hyperparameters, seed) -> regressor
    fit: Callable[[Flights, Array, Array, Hyperparameters, int], Any]
    predict: Callable[[Any, Flights], Estimate] = predict_standalone
    # (hyperparameters, each fold's regressor and held-out flights) -> final hyperparameters.
    # By default none are kept, so that each later fit tunes its kernel on its latest rows.
    select_on_folds: Callable[[Hyperparameters, Sequence[tuple[Any, Flights]]], Hyperparameters] = (
        lambda hyperparameters, folds: Hyperparameters()
    )
    fits_per_request: bool = False  # if so, a prediction takes milliseconds


METHODS = {
    "ensemble": Method(fit_ensemble, predict_ensemble, select_member_weights),
    "rvm": Method(partial(fit_standalone, tunes_widths=False)),
    "efade-rvm": Method(fit_standalone),
    "jitl": Method(partial(fit_standalone, is_just_in_time=True), fits_per_request=True),
    "jitl-ordered": Method(
        partial(fit_standalone, is_just_in_time=True, is_ordered=True), fits_per_request=True
    ),
}

METHOD = FieldSpec(
    "method",
    FieldType.CHOICE,
    "The default corrects the physics. The others are the paper's methods, each on its own.",
    choices=tuple(METHODS),
    default="ensemble",
)
