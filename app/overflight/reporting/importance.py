"""Which inputs matter: permutation importance, after Breiman, "Random Forests" (2001)."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from overflight.reporting import charts
from overflight.reporting.sections import Section
from overflight.schema.batch import Array, RecordBatch
from overflight.schema.timestamps import UTC_OFFSET

MAX_SHUFFLED_ROWS = 500

# A label -> the columns that are shuffled as one, because they make sense only together.
Inputs = Mapping[str, Sequence[str]]


def build_importance_section(
    rows: RecordBatch,
    inputs: Inputs,
    compute_losses: Callable[[RecordBatch], Array],
    measure: str,
    aggregate: Callable[[Array], float] = np.mean,
) -> list[Section]:
    """Return the section, or none if no input varies.

    `compute_losses` returns NaN for a row that is not scored. `aggregate` reduces the others.
    """
    rows = rows.take(charts.sample_indices(len(rows), MAX_SHUFFLED_ROWS))
    shuffled = {
        label: _shuffle_columns(rows, names)
        for label, names in inputs.items()
        if any(len(set(rows[name][rows.is_present(name)].tolist())) > 1 for name in names)
    }
    if not shuffled:
        return []
    before, *after = compute_losses(RecordBatch.concat([rows, *shuffled.values()])).reshape(
        -1, len(rows)
    )
    increases = {
        label: aggregate(shuffled_losses[is_scored]) - aggregate(before[is_scored])
        for label, shuffled_losses in zip(shuffled, after, strict=True)
        if (is_scored := ~np.isnan(before + shuffled_losses)).any()
    }
    text = (
        f"Each input in turn was shuffled among {len(rows):,} later rows. The longer its bar, the "
        "more the model depends on it. This shows no cause: inputs that say the same thing share "
        "their credit, and one that hardly varied in these rows gets none."
    )
    order = sorted(increases, key=lambda label: -increases[label])
    values = [increases[label] for label in order]
    texts = [f"{value:+z.2f}" for value in values]
    chart = charts.build_bar_chart(
        "What shuffling an input costs", order, values, texts, f"Rise in {measure}"
    )
    return [Section("Which inputs matter", text, [chart])]


def _shuffle_columns(rows: RecordBatch, names: Sequence[str]) -> RecordBatch:
    """Missing values keep their rows, so that a row keeps the fields that made it valid."""
    indices = np.flatnonzero(np.logical_or.reduce([rows.is_present(name) for name in names]))
    order = np.arange(len(rows))
    order[indices] = np.random.default_rng(0).permutation(indices)
    moved = [*names, UTC_OFFSET] if "time" in names else names
    return rows.replace(**{name: rows[name][order] for name in moved})
