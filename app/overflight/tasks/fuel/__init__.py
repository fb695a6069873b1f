"""A flight's fuel burn: flight physics, corrected by random effects and a blend of learners.

A request passes through `features` (codes and the physics), the method in `methods` (by default
`components.ensemble`) and `uncertainty` (warnings and the interval), all called from `model`.
`trainer` fits the `parameters`.
"""

from overflight.tasks.base import OutcomeSpec, Task, Trainer
from overflight.tasks.fuel import evaluation, schema, trainer
from overflight.tasks.fuel.cleaning import find_invalid_training_rows
from overflight.tasks.fuel.methods import METHOD
from overflight.tasks.fuel.model import FuelModel
from overflight.tasks.fuel.operations.excess import EXCESS
from overflight.tasks.fuel.operations.totals import TOTALS
from overflight.tasks.fuel.parameters import FuelParameters
from overflight.tasks.fuel.report import build_report_sections
from overflight.tasks.fuel.simulation import generate_training_rows
from overflight.tasks.splitting import split_rolling_origin

TASK = Task(
    name="fuel",
    summary="The fuel that a flight burns, and its CO2.",
    request=schema.REQUEST,
    response=schema.RESPONSE,
    example={"aircraft_type": "A320", "origin": "AMS", "destination": "MAD", "payload_kg": 15000},
    training=schema.TRAINING,
    trainer=Trainer(
        trainer.select_hyperparameters,
        trainer.fit_parameters,
        trainer.calibrate_intervals,
        split_rolling_origin,
    ),
    parameters_type=FuelParameters,
    refit_on_upgrade=True,
    load_model=FuelModel,
    evaluate_model=evaluation.evaluate_model,
    generate_training_rows=generate_training_rows,
    build_physics_parameters=trainer.build_physics_parameters,
    find_invalid_training_rows=find_invalid_training_rows,
    options=(METHOD,),
    outcome=OutcomeSpec(
        (schema.FUEL,),
        "%",
        evaluation.compute_outcome_error,
        plan_tolerances=evaluation.PLAN_TOLERANCES,
    ),
    operations=(TOTALS, EXCESS),
    build_report_sections=build_report_sections,
)
