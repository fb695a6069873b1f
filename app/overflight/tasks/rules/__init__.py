"""Association rules between event attributes and noise bands, and a belief network of them.

Xu, Yang and Xie, "Exploration and Belief Network Representation of Association Rules between Noise
Event Sets for Single Flight" (2016).
"""

from overflight.aviation.acoustics.simulation import generate_training_rows
from overflight.tasks.base import Task
from overflight.tasks.rules import schema
from overflight.tasks.rules.cleaning import find_invalid_training_rows
from overflight.tasks.rules.evaluation import OUTCOME, evaluate_model
from overflight.tasks.rules.model import RulesModel
from overflight.tasks.rules.operations.listing import LISTING
from overflight.tasks.rules.operations.network import NETWORK
from overflight.tasks.rules.operations.ranking import RANKING
from overflight.tasks.rules.parameters import RulesParameters
from overflight.tasks.rules.report import build_report_sections
from overflight.tasks.rules.trainer import TRAINER

TASK = Task(
    name="rules",
    summary="The probability of each noise band, given any subset of an event's attributes.",
    request=schema.REQUEST,
    response=schema.RESPONSE,
    example={"aircraft_type": "B738", "operation": "arrival", "monitor": "NMT1"},
    training=schema.TRAINING,
    trainer=TRAINER,
    parameters_type=RulesParameters,
    load_model=RulesModel,
    evaluate_model=evaluate_model,
    outcome=OUTCOME,
    generate_training_rows=lambda seed: schema.TRAINING.build_batch(
        generate_training_rows(seed).columns
    ),
    find_invalid_training_rows=find_invalid_training_rows,
    options=schema.OPTIONS,
    operations=(LISTING, NETWORK, RANKING),
    build_report_sections=build_report_sections,
)
