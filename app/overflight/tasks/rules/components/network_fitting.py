"""The structure of one metric's belief network: its states, its edges and its child nodes."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from overflight.estimators.belief_network.inference import VariableElimination
from overflight.estimators.belief_network.structure import NetworkParameters
from overflight.schema.batch import Array, RecordBatch, build_category_index, encode_categories
from overflight.tasks.rules.components.association_rules import MiningResult
from overflight.tasks.rules.config import BAND_SCALE, CONFIG
from overflight.tasks.rules.features import (
    CHILD_ATTRIBUTES,
    DISTANCE_STEPS,
    FLIGHT_ATTRIBUTES,
    RULE_ATTRIBUTES,
    encode_bands,
    get_attribute_values,
)
from overflight.tasks.rules.parameters import States

ValueCounts = Counter[str | None]


@dataclass(frozen=True)
class NetworkSpec:
    level_column: str
    states: dict[str, States]  # of the features, then of the candidate children
    band_parents: list[str]
    prior_effects_db: dict[str, Array]

    @property
    def features(self) -> list[str]:
        return [name for name in self.states if name in RULE_ATTRIBUTES]

    def fit_network(self, events: RecordBatch, children: Sequence[str]) -> NetworkParameters:
        from overflight.estimators.belief_network.fitting import BeliefNetworkClassifier

        names = [*self.features, *children]
        classifier = BeliefNetworkClassifier(
            BAND_SCALE,
            state_counts=[len(self.states[name]) for name in names],
            target_parents=list(map(names.index, self.band_parents)),
            child_parents=[list(map(names.index, self._list_parents(child))) for child in children],
            prior_effects={names.index(name): db for name, db in self.prior_effects_db.items()},
            decreasing=(names.index("distance"), len(DISTANCE_STEPS))
            if "distance" in names
            else None,
        )
        bands = encode_bands(events[self.level_column])
        return classifier.fit(self._encode_states(events, names).T, bands).parameters_

    def select_children(self, train: RecordBatch, validation: RecordBatch) -> list[str]:
        """Return the children that forward selection by validation log loss adds, in order.

        Two children can be redundant, and the network would then count their evidence twice.
        """
        candidates = [name for name in CHILD_ATTRIBUTES if name in self.states]
        if len(validation) < CONFIG.min_validation_events or not candidates:
            return []
        stride = len(validation) // CONFIG.max_validation_events + 1
        validation, names = (
            validation.take(slice(None, None, stride)),
            [*self.features, *candidates],
        )
        inference = VariableElimination(self.fit_network(train, candidates))
        evidence = self._encode_states(validation, names)
        bands = encode_bands(validation[self.level_column])

        def compute_loss(children: Sequence[str]) -> float:
            is_observed = np.isin(names, [*self.features, *children])[:, None]
            probabilities, _ = inference.infer_target(np.where(is_observed, evidence, -1))
            return float(-np.log(probabilities[np.arange(len(bands)), bands]).mean())

        selected: list[str] = []
        while losses := {c: compute_loss([*selected, c]) for c in candidates if c not in selected}:
            best = min(losses, key=losses.__getitem__)
            if losses[best] > compute_loss(selected) - CONFIG.min_log_loss_gain:
                break
            selected.append(best)
        return selected

    def _list_parents(self, child: str) -> list[str]:
        """Return as many of the flight attributes as fit in the table of `child`."""
        parents = [name for name in self.features if name in FLIGHT_ATTRIBUTES]
        while math.prod(len(self.states[n]) for n in (*parents, child)) > CONFIG.max_table_rows:
            parents.pop()
        return parents

    def _encode_states(self, events: RecordBatch, names: Sequence[str]) -> Array:
        """Return the states (names, events). A pooled value has the last state, which is None."""
        codes = np.empty((len(names), len(events)), np.intp)
        for index, name in enumerate(names):
            values, states = get_attribute_values(events, name), self.states[name]
            codes[index] = encode_categories(values, build_category_index(states)) % len(states)
        return codes


def select_band_parents(mining: MiningResult) -> list[str]:
    """Return the distance, and each attribute that is in a rule or has a large effect."""
    required = {"distance", *(name for rule in mining.rules for name in rule.when)}
    return [
        name
        for name, effects_db in mining.effects_db.items()
        if name in required or max(map(abs, effects_db.values())) >= CONFIG.min_edge_effect_db
    ]


def select_states(
    effects_db: Mapping[str, Mapping[str, float]], counts: Mapping[str, ValueCounts]
) -> dict[str, States]:
    """Return each node's states. The least important values are pooled until the tables fit."""
    # Every distance step is a state, seen or not, because Doc 29 gives its prior.
    steps: States = [*DISTANCE_STEPS, None] if None in counts["distance"] else [*DISTANCE_STEPS]
    step_count = len(steps) if "distance" in effects_db else 1
    ranked = {n: _rank_values(n, effects_db[n], counts[n]) for n in effects_db if n != "distance"}

    def count_states(name: str) -> int:
        return min(len(ranked[name]) + 1, len(counts[name]))

    def compute_pooling_cost(name: str) -> float:
        """Pooling one of n values shrinks the tables by 1/n."""
        return next(reversed(ranked[name].values())) * count_states(name)

    while math.prod(map(count_states, ranked)) * step_count > CONFIG.max_table_rows:
        poolable = (name for name in ranked if count_states(name) > 2)
        ranked[min(poolable, key=compute_pooling_cost)].popitem()
    states = {n: _build_states(ranked[n], counts[n]) if n in ranked else steps for n in effects_db}
    for name in CHILD_ATTRIBUTES:
        if len(counts[name]) > 1:
            common_values = dict(counts[name].most_common(CONFIG.max_child_states))
            states[name] = _build_states(common_values, counts[name])
    return states


def _rank_values(
    name: str, effects_db: Mapping[str, float], counts: ValueCounts
) -> dict[str, float]:
    """Return the sum of squares that each value explains, in decreasing order."""
    floor_db = CONFIG.flight_effect_floor_db if name in FLIGHT_ATTRIBUTES else 0
    squares = {value: counts[value] * (db**2 + floor_db**2) for value, db in effects_db.items()}
    return {value: squares[value] for value in sorted(squares, key=squares.__getitem__)[::-1]}


def _build_states(values: Iterable[str | None], counts: ValueCounts) -> States:
    """Return the sorted `values`, and then None if some events have another value or none."""
    names = sorted(value for value in values if value is not None)
    return [*names, None] if len(names) < len(counts) else [*names]
