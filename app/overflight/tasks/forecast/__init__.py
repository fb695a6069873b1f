"""Forecasts of a noise monitor's level, from one step to one day ahead."""

from overflight.tasks.base import Task
from overflight.tasks.forecast import schema
from overflight.tasks.forecast.cleaning import find_invalid_training_rows
from overflight.tasks.forecast.evaluation import OUTCOME, evaluate_model
from overflight.tasks.forecast.model import ForecastModel
from overflight.tasks.forecast.parameters import ForecastParameters
from overflight.tasks.forecast.report import build_report_sections
from overflight.tasks.forecast.simulation import generate_training_rows
from overflight.tasks.forecast.trainer import TRAINER, split_by_monitor

TASK = Task(
    name="forecast",
    summary="Forecast a noise monitor's level, up to a day ahead, from its latest readings.",
    request=schema.REQUEST,
    response=schema.RESPONSE,
    example=schema.EXAMPLE,
    training=schema.TRAINING,
    trainer=TRAINER,
    parameters_type=ForecastParameters,
    load_model=ForecastModel,
    evaluate_model=evaluate_model,
    outcome=OUTCOME,
    generate_training_rows=generate_training_rows,
    find_invalid_training_rows=find_invalid_training_rows,
    split=split_by_monitor,
    options=schema.OPTIONS,
    build_report_sections=build_report_sections,
)
