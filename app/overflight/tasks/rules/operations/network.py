"""The belief network as nodes, edges and conditional probability tables."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from overflight.errors import Joined, Message, Option
from overflight.estimators.belief_network.structure import compute_joint, compute_marginal
from overflight.schema.batch import Array
from overflight.schema.fields import FieldSpec, FieldType
from overflight.tasks.base import Operation, OperationContext, OperationResult
from overflight.tasks.rules.config import BAND_RANGES, BANDS
from overflight.tasks.rules.model import MetricModel, RulesModel
from overflight.tasks.rules.operations.network_svg import render_svg
from overflight.tasks.rules.schema import CONDITIONS, METRIC

POOLED_STATE = "(other or not recorded)"


class _NodeView(NamedTuple):
    name: str
    parents: dict[int, str]  # by axis
    table: Array  # (*features, bands, states)
    posterior: Array  # (states,), given the conditions


def describe_network(context: OperationContext[RulesModel]) -> OperationResult:
    """Return the nodes, the edges and the most frequent rows of each table."""
    import polars as pl

    model = context.load_model().get_metric_model(context.options["metric"])
    slices, limit = model.select_states(context.options), context.options["limit"]
    states = {name: [s or POOLED_STATE for s in values] for name, values in model.states.items()}
    states["band"] = list(BANDS)
    views = list(_build_views(model, slices))
    nodes = [
        {
            "name": view.name,
            "parents": list(view.parents.values()),
            "states": states[view.name],
            "shares": view.posterior.tolist(),
        }
        for view in views
    ]
    rule_counts = Counter(name for rule in model.rules for name in rule.when)
    edges = [
        {"from": parent, "to": view.name, "rules": rule_counts[parent] * (view.name == "band")}
        for view in views
        for parent in view.parents.values()
    ]
    tables = {view.name: _build_table(view, states, model.counts, slices, limit) for view in views}
    body = {
        "tables": tables,
        "nodes": nodes,
        "edges": edges,
        "metric": model.metric,
        "events": model.event_count,
        "bands": BAND_RANGES,
        "matching": int(model.counts[slices].sum()),
    }
    truncated = [name for name, table in tables.items() if table["total_rows"] > limit]
    warning = Message(
        "truncated_tables",
        "the tables of {names} list only the {limit} most frequent rows: see {option}",
        names=Joined(truncated),
        limit=limit,
        option=Option("limit"),
    )
    band_rows = [
        row["given"] | {"events": row["events"]} | row["probabilities"]
        for row in tables["band"]["rows"]
    ]
    return OperationResult(
        body,
        [warning] if truncated else [],
        documents={"svg": lambda: render_svg(nodes, edges, model.metric, model.event_count)},
        flattened={
            "tables": pl.DataFrame(band_rows),
            "nodes": pl.DataFrame({"name": [*states], "states": [*map(len, states.values())]}),
            "edges": pl.DataFrame(edges, {"from": pl.String, "to": pl.String, "rules": pl.Int64}),
        },
    )


def _build_views(model: MetricModel, slices: tuple[slice, ...]) -> Iterator[_NodeView]:
    """Yield the features, the band, and then its children."""
    names, joint = [*model.features, "band"], compute_joint(model.network.nodes)
    posterior = np.zeros_like(joint)
    posterior[slices] = joint[slices] / joint[slices].sum()
    for axis, (name, node) in enumerate(zip(names, model.network.nodes, strict=True)):
        parents = {parent: names[parent] for parent in node.parents}
        table = np.swapaxes(node.table[..., None], axis, -1)
        yield _NodeView(name, parents, table, compute_marginal(posterior, [axis]).ravel())
    for name, child in zip(model.children, model.network.children, strict=True):
        parents = {parent: names[parent] for parent in child.parents}
        table, weights = np.swapaxes(child.table, -2, -1), compute_marginal(posterior, parents)
        yield _NodeView(name, parents, table, weights.ravel() @ table.reshape(-1, table.shape[-1]))


def _build_table(
    view: _NodeView,
    states: Mapping[str, list[str]],
    counts: Array,
    slices: Sequence[slice],
    limit: int,
) -> dict[str, Any]:
    """Return the `limit` rows within `slices` that have the most events, and the total count."""
    counts = compute_marginal(counts, view.parents)
    mask = np.zeros(counts.shape, dtype=bool)
    mask[tuple(s if axis in view.parents else slice(None) for axis, s in enumerate(slices))] = True
    cells = np.argwhere(mask)[np.argsort(-counts[mask], kind="stable")[:limit]]
    rows = [
        {
            "given": {name: states[name][cell[axis]] for axis, name in view.parents.items()},
            "events": int(counts[cell]),
            "probabilities": dict(zip(states[view.name], view.table[cell].tolist(), strict=True)),
        }
        for cell in map(tuple, cells.tolist())
    ]
    return {"rows": rows, "total_rows": int(mask.sum())}


NETWORK = Operation(
    "network",
    "/v1/rules/network",
    "Show the belief network. Conditions are evidence for its shares, and filter its tables.",
    describe_network,
    options=(
        *CONDITIONS,
        FieldSpec(
            "limit",
            FieldType.INTEGER,
            "Rows of each table, those with most events first.",
            minimum=1,
            maximum=20_000,
            default=200,
        ),
        METRIC,
    ),
    formats=("svg",),
)
