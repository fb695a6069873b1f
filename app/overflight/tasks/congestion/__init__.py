"""Route congestion, after Li, Guo and Luo: four traffic indicators are classified into a level."""

from overflight.tasks.base import Task, Trainer
from overflight.tasks.congestion import schema
from overflight.tasks.congestion.cleaning import find_invalid_training_rows
from overflight.tasks.congestion.evaluation import evaluate_model
from overflight.tasks.congestion.model import CongestionModel
from overflight.tasks.congestion.operations import OPERATIONS
from overflight.tasks.congestion.parameters import CongestionParameters
from overflight.tasks.congestion.report import build_report_sections
from overflight.tasks.congestion.simulation import generate_training_rows
from overflight.tasks.congestion.trainer import fit_parameters, select_hyperparameters

TASK = Task(
    name="congestion",
    summary="How congested a route segment is, on four levels.",
    request=schema.REQUEST,
    response=schema.RESPONSE,
    example={"flow": 4, "density": 1.9, "saturation": 0.6, "proximity": 0.004},
    training=schema.TRAINING,
    options=(schema.METHOD,),
    find_invalid_training_rows=find_invalid_training_rows,
    trainer=Trainer(select_hyperparameters, fit_parameters),
    parameters_type=CongestionParameters,
    load_model=CongestionModel,
    evaluate_model=evaluate_model,
    generate_training_rows=generate_training_rows,
    build_report_sections=build_report_sections,
    operations=OPERATIONS,
)
