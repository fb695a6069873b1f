"""A fitted rules model, which dispatches each request to the model of its metric."""

from dataclasses import replace
from typing import Any

import numpy as np

from overflight.aviation.acoustics.fields import OPERATIONS
from overflight.aviation.acoustics.plausibility import find_request_warnings
from overflight.errors import Joined, Message
from overflight.estimators.belief_network.inference import VariableElimination
from overflight.estimators.belief_network.structure import compute_marginal, shift_probabilities
from overflight.schema.batch import (
    Mask,
    RecordBatch,
    build_category_index,
    build_object_array,
    encode_categories,
)
from overflight.schema.validation import (
    InputError,
    RowError,
    build_row_errors,
    find_unknown_names,
    suggest_names,
)
from overflight.tasks.base import Json, Prediction
from overflight.tasks.rules.components.association_rules import RuleMatcher
from overflight.tasks.rules.config import BAND_RANGES, BAND_SCALE, BANDS, CONFIG
from overflight.tasks.rules.features import (
    CHILD_ATTRIBUTES,
    RULE_ATTRIBUTES,
    AttributeEncoder,
    add_local_hour,
    get_rule_value,
)
from overflight.tasks.rules.parameters import MetricParameters, RulesParameters, States
from overflight.tasks.rules.schema import RULE_SCORES
from overflight.tasks.rules.uncertainty import (
    FEW_MATCHES,
    MISSING_WIND_SPEED,
    UNSEEN_TYPE,
    EvidenceMapper,
    sort_warnings,
)

_BANDS = build_object_array(BANDS)
_UNKNOWN_TYPE = Message(
    "unknown_aircraft_type", "is known to neither the training events nor Doc 29"
)


class MetricModel:
    """The rules and the belief network of one metric."""

    def __init__(self, metric: str, parameters: MetricParameters) -> None:
        self.metric, self.network, self.states = metric, parameters.network, parameters.states
        self.seen_values = parameters.seen_values
        self.features = [name for name in self.states if name in RULE_ATTRIBUTES]
        self.children = [name for name in self.states if name in CHILD_ATTRIBUTES]
        # More than seven significant figures would only lengthen every response that has the rule.
        self.rules = [replace(rule, **_round_scores(vars(rule))) for rule in parameters.rules]
        self._inference = VariableElimination(self.network)
        self.counts = self._inference.counts  # of the training events, (*features, bands)
        self.event_count = int(self.network.count_values.sum())
        self._metric_column = build_object_array([metric])

        # Types that only Doc 29 has. A network with no types has no fleet to shift them from.
        types = self.states.get("aircraft_type")
        shifts_db = {
            t: db for t, db in parameters.type_shifts_db.items() if types and t not in types
        }
        known_values = self.states | self.seen_values | {"operation": OPERATIONS}
        known_values["aircraft_type"] = [*self.seen_values["aircraft_type"], *shifts_db]
        names = (*RULE_ATTRIBUTES, *self.children)
        self._encoders = {name: AttributeEncoder(name, known_values[name]) for name in names}
        self._mappers = {
            name: EvidenceMapper(
                name,
                encoder,
                self.states.get(name, ()),
                empty_states=self._list_empty_distances() if name == "distance" else (),
                exempt_values=shifts_db if name == "aircraft_type" else (),
            )
            for name, encoder in self._encoders.items()
        }
        self._matcher = RuleMatcher(self.rules, self._encoders)
        type_encoder, zeros = self._encoders["aircraft_type"], [0.0] * (len(OPERATIONS) + 1)
        self._is_unseen_type = type_encoder.build_lookup(shifts_db.__contains__, False)
        self._type_shifts_db = type_encoder.build_lookup(lambda t: shifts_db.get(t, zeros), zeros)
        self._shift_columns = self._encoders["operation"].build_lookup(
            lambda operation: OPERATIONS.index(operation) if operation else -1, -1
        )

    def predict(self, rows: RecordBatch) -> Prediction:
        """Return the response columns for `rows`, which must have the column `hour`."""
        codes = {name: encoder.encode_rows(rows) for name, encoder in self._encoders.items()}
        states = [self._mappers[name].state_lookup.take(codes[name]) for name in self.states]
        probabilities, match_counts = self._inference.infer_target(np.array(states))
        warnings: dict[Message, Mask] = {}
        for name, mapper in self._mappers.items():
            warnings |= mapper.find_warnings(codes[name])

        is_unseen = self._is_unseen_type.take(codes["aircraft_type"])
        if len(indices := np.flatnonzero(is_unseen)):
            shift_columns = self._shift_columns[codes["operation"][indices]]
            shifts_db = self._type_shifts_db[codes["aircraft_type"][indices], shift_columns]
            probabilities[indices] = shift_probabilities(
                probabilities[indices], BAND_SCALE.edges, shifts_db
            )
            match_counts[indices], warnings[UNSEEN_TYPE] = 0, is_unseen
        warnings[FEW_MATCHES] = match_counts < CONFIG.min_match_count
        has_direction = rows.is_present("wind_direction_deg")
        warnings[MISSING_WIND_SPEED] = has_direction & ~rows.is_present("wind_speed_mps")
        columns = {
            "metric": self._metric_column.repeat(len(rows)),
            "band": _BANDS.take(probabilities.argmax(axis=1)),
            "probabilities": probabilities,
            "events": match_counts,
            "rules": self._matcher.match_rules(codes),
        }
        return Prediction(columns, warnings)

    def select_states(self, conditions: Json) -> tuple[slice, ...]:
        """Return, for each feature, the slice of its states that satisfies `conditions`."""
        slices = dict.fromkeys(self.features, slice(None))
        for name in RULE_ATTRIBUTES:
            if (value := conditions.get(name)) is not None:
                values = [get_rule_value(name, state) for state in self.states.get(name, ())]
                if value not in values:
                    suggestions = suggest_names(value, filter(None, values))
                    reason = Message(
                        "unknown_state",
                        "is not in the network{suggestions}",
                        suggestions=suggestions,
                    )
                    raise InputError.from_row_errors([RowError(0, name, reason, value)])
                slices[name] = slice(values.index(value), values.index(value) + values.count(value))
        return tuple(slices.values())

    def _list_empty_distances(self) -> States:
        if "distance" not in self.features:
            return []
        counts = compute_marginal(self.counts, [self.features.index("distance")]).ravel()
        return [
            step for step, count in zip(self.states["distance"], counts, strict=True) if not count
        ]


class RulesModel:
    def __init__(self, parameters: RulesParameters) -> None:
        self.parameters, metrics = parameters, parameters.metrics
        self._models = [MetricModel(*item) for item in metrics.items()]
        self._metric_codes: dict[str | None, int] = build_category_index(metrics)
        self._metric_codes[None] = self._metric_codes[parameters.default_metric]
        self._known_types = {
            name
            for fitted in metrics.values()
            for name in (*fitted.seen_values["aircraft_type"], *fitted.type_shifts_db)
        }
        self._unknown_metric = Message(
            "untrained_metric",
            "must be {metrics}: this model has no rules for another level",
            metrics=Joined(list(metrics), " or "),
        )

    def get_metric_model(self, metric: str | None) -> MetricModel:
        """Return the model of `metric`, or of the default metric for None."""
        if metric not in self._metric_codes:
            raise InputError.from_row_errors([RowError(0, "metric", self._unknown_metric, metric)])
        return self._models[self._metric_codes[metric]]

    def validate_requests(self, rows: RecordBatch) -> list[RowError]:
        """Return an error for each request with an untrained metric or an unknown type."""
        errors = []
        for metric in set(rows["metric"].tolist()).difference(self._metric_codes):
            errors += build_row_errors(
                rows["metric"] == metric, rows, "metric", self._unknown_metric
            )
        return errors + find_unknown_names(rows, "aircraft_type", self._known_types, _UNKNOWN_TYPE)

    def predict(self, rows: RecordBatch) -> Prediction:
        """Return each request's band probabilities (rows, 6), matching rules and event count."""
        rows = add_local_hour(rows, self.parameters.utc_offset_s)
        used_codes = sorted({self._metric_codes[metric] for metric in set(rows["metric"].tolist())})
        if len(used_codes) == 1:
            prediction = self._models[used_codes[0]].predict(rows)
        else:
            codes = encode_categories(rows["metric"], self._metric_codes)
            groups = [(self._models[code], np.flatnonzero(codes == code)) for code in used_codes]
            prediction = Prediction.merge([(i, model.predict(rows.take(i))) for model, i in groups])
        warnings = sort_warnings({**prediction.warnings, **find_request_warnings(rows)})
        return Prediction(prediction.columns, warnings)

    def describe(self) -> dict[str, Any]:
        default_model = self.get_metric_model(None)
        return {
            "method": "FP-Growth-Cube and a belief network",
            "metric": default_model.metric,
            "bands": BAND_RANGES,
            **self.parameters.thresholds,
            "levels": {
                m.metric: {"events": m.event_count, "rules": len(m.rules), "nodes": [*m.states]}
                for m in self._models
            },
            "aircraft_types": default_model.seen_values["aircraft_type"],
            "monitors": default_model.seen_values["monitor"],
        }


def _round_scores(rule: Json) -> dict[str, Any]:
    return {name: float(f"{rule[name]:.7g}") for name in RULE_SCORES}
