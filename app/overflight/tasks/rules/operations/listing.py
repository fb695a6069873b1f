"""The rules, filtered, sorted and paginated."""

from overflight.errors import Message, Option
from overflight.schema.fields import FieldSpec, FieldType
from overflight.tasks.base import Operation, OperationContext, OperationResult
from overflight.tasks.rules.features import RULE_ATTRIBUTES
from overflight.tasks.rules.model import RulesModel
from overflight.tasks.rules.schema import (
    CONDITIONS,
    METRIC,
    RULE,
    RULE_SCORES,
    build_band_option,
    build_fraction_option,
)

_NO_RULES = Message(
    "no_rules",
    "no rule was found: train with a lower {support} or {confidence}",
    support=Option("min_support"),
    confidence=Option("min_confidence"),
)


def list_rules(context: OperationContext[RulesModel]) -> OperationResult:
    """Return one page of the rules that pass every filter."""
    import polars as pl

    options = context.options
    model = context.load_model().get_metric_model(options["metric"])
    conditions = {name: options[name] for name in RULE_ATTRIBUTES if options[name] is not None}
    rules = [
        rule
        for rule in model.rules
        if conditions.items() <= rule.when.items()
        and options["band"] in (None, rule.band)
        and all(getattr(rule, score) >= options[f"min_{score}"] for score in RULE_SCORES)
    ]
    rules.sort(key=lambda rule: getattr(rule, options["sort"]), reverse=options["order"] == "desc")
    end = options["cursor"] + options["limit"]
    items = [vars(rule) for rule in rules[options["cursor"] : end]]
    next_cursor = str(end) if end < len(rules) else None
    body = {"items": items, "next": next_cursor, "total": len(rules), "metric": model.metric}
    warnings = [
        Message("unseen_value", "no training event has the {name} {value}", name=name, value=value)
        for name, value in conditions.items()
        if value not in model.seen_values[name]
    ]
    if not model.rules:
        warnings.append(_NO_RULES)
    columns = [*model.features, *(field.name for field in RULE if field.name != "when")]
    flat_items = [item["when"] | item for item in items]
    table = pl.DataFrame({column: [item.get(column) for item in flat_items] for column in columns})
    return OperationResult(body, warnings, flattened={"items": table})


LISTING = Operation(
    "rules",
    "/v1/rules",
    "List the rules. Each condition selects the rules that have it.",
    list_rules,
    options=(
        *CONDITIONS,
        build_band_option("band", "Only rules for this band."),
        build_fraction_option("min_support", "Only rules with at least this support.", 0),
        build_fraction_option("min_confidence", "Only rules with at least this confidence.", 0),
        FieldSpec(
            "min_lift",
            FieldType.NUMBER,
            "Only rules with at least this lift.",
            minimum=0,
            default=0,
        ),
        FieldSpec(
            "sort",
            FieldType.CHOICE,
            "The sort key.",
            choices=(*RULE_SCORES, "band"),
            default="confidence",
        ),
        FieldSpec(
            "order", FieldType.CHOICE, "Sort order.", choices=("desc", "asc"), default="desc"
        ),
        FieldSpec(
            "limit", FieldType.INTEGER, "Rules per page.", minimum=1, maximum=100_000, default=100
        ),
        FieldSpec(
            "cursor",
            FieldType.INTEGER,
            "The previous page's `next`.",
            minimum=0,
            maximum=1e9,
            default=0,
        ),
        METRIC,
    ),
)
