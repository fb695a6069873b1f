"""The noise of one flight at one location on the ground: Doc 29, corrected by measurements."""

from overflight.aviation.acoustics.fields import LEVELS, REQUEST, TRAINING
from overflight.aviation.acoustics.simulation import generate_training_rows
from overflight.tasks.base import OutcomeSpec, Task
from overflight.tasks.noise.evaluation import compute_outcome_error, evaluate_model
from overflight.tasks.noise.model import NoiseModel
from overflight.tasks.noise.operations import OPERATIONS
from overflight.tasks.noise.parameters import NoiseParameters
from overflight.tasks.noise.report import build_report_sections
from overflight.tasks.noise.schema import EXAMPLE, METHOD, RESPONSE
from overflight.tasks.noise.trainer import TRAINER, build_physics_parameters

TASK = Task(
    name="noise",
    summary="How loud one flight is at one place on the ground.",
    request=REQUEST,
    response=RESPONSE,
    example=EXAMPLE,
    training=TRAINING,
    trainer=TRAINER,
    parameters_type=NoiseParameters,
    refit_on_upgrade=True,
    load_model=NoiseModel,
    evaluate_model=evaluate_model,
    generate_training_rows=generate_training_rows,
    build_physics_parameters=build_physics_parameters,
    options=(METHOD,),
    operations=OPERATIONS,
    outcome=OutcomeSpec(LEVELS, "dB", compute_outcome_error),
    build_report_sections=build_report_sections,
)
