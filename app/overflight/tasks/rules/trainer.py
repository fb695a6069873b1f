"""Training: rules and a belief network for each measured metric."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from overflight.errors import Joined
from overflight.schema.batch import Array, RecordBatch
from overflight.schema.timestamps import find_modal_offset
from overflight.schema.validation import InputError
from overflight.tasks.base import Fold, Trainer, TrainingContext
from overflight.tasks.rules.components.association_rules import MiningResult, mine_rules
from overflight.tasks.rules.components.network_fitting import (
    NetworkSpec,
    select_band_parents,
    select_states,
)
from overflight.tasks.rules.components.physics_prior import (
    compute_prior_effects_db,
    compute_type_shifts_db,
)
from overflight.tasks.rules.config import CONFIG, MIN_LEVEL_DB
from overflight.tasks.rules.features import (
    CHILD_ATTRIBUTES,
    RULE_ATTRIBUTES,
    add_local_hour,
    encode_bands,
    get_attribute_values,
)
from overflight.tasks.rules.parameters import MetricParameters, RulesParameters
from overflight.tasks.rules.schema import LEVEL_COLUMNS, get_level_columns
from overflight.tasks.splitting import split_by_time


@dataclass(frozen=True)
class MinedMetric:
    """Everything of one metric that does not depend on the selected children."""

    mining: MiningResult
    type_shifts_db: dict[str, list[float]]
    spec: NetworkSpec


@dataclass(frozen=True)
class Hyperparameters:
    children: dict[str, list[str]]  # the band's child nodes, by metric
    # Reused by a fit to the same rows.
    search_rows: RecordBatch
    mined_metrics: dict[str, MinedMetric]


def split_folds(rows: RecordBatch) -> list[tuple[Array, Array]]:
    """Return one fold per metric of `LEVEL_COLUMNS`, which validates on its latest events."""
    folds = []
    for column in LEVEL_COLUMNS.values():
        indices = np.flatnonzero(rows[column] > MIN_LEVEL_DB)
        train, validation = split_by_time(RecordBatch({"time": rows["time"][indices]}))
        folds.append((indices[train], indices[validation]))
    return folds


def select_hyperparameters(
    rows: RecordBatch, folds: Sequence[Fold], context: TrainingContext
) -> Hyperparameters:
    """Select each metric's child nodes on its fold."""
    offset_s, metric_folds = find_modal_offset(rows), dict(zip(LEVEL_COLUMNS, folds, strict=True))
    children, mined = {}, {}
    for metric in context.progress(list(_count_events(rows, context.options)), "Selecting nodes"):
        mined[metric] = _mine_metric(_get_events(rows, metric, offset_s), metric, context.options)
        train, validation = (add_local_hour(part, offset_s) for part in metric_folds[metric])
        children[metric] = mined[metric].spec.select_children(train, validation)
    return Hyperparameters(children, rows, mined)


def fit_parameters(
    rows: RecordBatch, hyperparameters: Hyperparameters, context: TrainingContext
) -> RulesParameters:
    """Return the rules and the network of each metric that has enough events."""
    event_counts, offset_s = _count_events(rows, context.options), find_modal_offset(rows)
    cache = hyperparameters.mined_metrics if rows is hyperparameters.search_rows else {}
    metrics = {}
    for metric in context.progress(list(event_counts), "Mining"):
        events = _get_events(rows, metric, offset_s)
        mined = cache.get(metric) or _mine_metric(events, metric, context.options)
        spec, children = mined.spec, hyperparameters.children.get(metric)
        if children is None:  # the metric has enough events only with the test rows
            children = spec.select_children(*map(events.take, split_by_time(events)))
        children = [name for name in children if name in spec.states]
        metrics[metric] = MetricParameters(
            mined.mining.rules,
            {name: list(mined.mining.effects_db.get(name, ())) for name in RULE_ATTRIBUTES},
            {name: spec.states[name] for name in (*spec.features, *children)},
            spec.fit_network(events, children),
            mined.type_shifts_db,
        )
    # The paper's EPNL comes first, unless another metric has over twice as many events.
    default_metric = next(m for m, n in event_counts.items() if n >= max(event_counts.values()) / 2)
    return RulesParameters(default_metric, offset_s, _get_thresholds(context.options), metrics)


def _count_events(rows: RecordBatch, options: Mapping[str, Any]) -> dict[str, int]:
    """Return the event count of each requested metric that has enough events."""
    columns = get_level_columns(options)
    counts = {metric: int((rows[name] > MIN_LEVEL_DB).sum()) for metric, name in columns.items()}
    if max(counts.values()) < CONFIG.min_event_count:
        raise InputError(
            "too_few_events",
            "rules need {min_count} events over {min_db} dB; got {count}",
            min_count=CONFIG.min_event_count,
            min_db=MIN_LEVEL_DB,
            count=max(counts.values()),
        )
    return {metric: count for metric, count in counts.items() if count >= CONFIG.min_event_count}


def _get_events(rows: RecordBatch, metric: str, offset_s: float) -> RecordBatch:
    return add_local_hour(rows.take(rows[LEVEL_COLUMNS[metric]] > MIN_LEVEL_DB), offset_s)


def _get_thresholds(options: Mapping[str, Any]) -> dict[str, float]:
    return {name: value for name, value in options.items() if name != "metric"}


def _mine_metric(events: RecordBatch, metric: str, options: Mapping[str, Any]) -> MinedMetric:
    values = {n: get_attribute_values(events, n) for n in (*RULE_ATTRIBUTES, *CHILD_ATTRIBUTES)}
    counts = {name: Counter(column.tolist()) for name, column in values.items()}
    columns = {name: values[name] for name in RULE_ATTRIBUTES if counts[name].keys() - {None}}
    if not columns:
        template = "rules need events with at least one of {names}"
        raise InputError("no_rule_attributes", template, names=Joined(RULE_ATTRIBUTES))
    level_column = LEVEL_COLUMNS[metric]
    mining = mine_rules(columns, encode_bands(events[level_column]), _get_thresholds(options))
    states = select_states(mining.effects_db, counts)
    shifts_db = compute_type_shifts_db(metric, counts["aircraft_type"])
    prior_effects_db = compute_prior_effects_db(metric, shifts_db, states)
    spec = NetworkSpec(level_column, states, select_band_parents(mining), prior_effects_db)
    return MinedMetric(mining, shifts_db, spec)


TRAINER = Trainer(select_hyperparameters, fit_parameters, split_folds=split_folds)
