"""Ways to divide scored rows, and a bar for each group."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from overflight.reporting import charts
from overflight.reporting.sections import Chart
from overflight.schema.batch import Array, Mask, encode_categories, is_present

MIN_GROUP_ROWS = 10  # for a group to be shown
_OTHER_LABEL, _MISSING_LABEL = "all others", "not given"


@dataclass(frozen=True)
class Grouping:
    title: str
    members: Sequence[tuple[str, Mask]]

    def list_large_groups(self) -> list[tuple[str, Mask]]:
        return [(name, rows) for name, rows in self.members if rows.sum() >= MIN_GROUP_ROWS]


@dataclass(frozen=True)
class Bar:
    value: float
    text: str
    colour: str = charts.BLUE


def group_by_name(title: str, column: Array, max_count: int = 12) -> Grouping:
    """Return a group for each of the max_count frequent names, and one for all the others."""
    common = Counter(filter(None, column.tolist())).most_common(max_count)
    codes = {name: code for code, (name, count) in enumerate(common) if count >= MIN_GROUP_ROWS}
    row_codes = encode_categories(column, codes)
    members = [(name, row_codes == code) for name, code in codes.items()]
    others = [
        (_OTHER_LABEL, (row_codes < 0) & is_present(column)),
        (_MISSING_LABEL, ~is_present(column)),
    ]
    return Grouping(title, members + others)


def group_by_band(title: str, values: Array, edges: Sequence[float], unit: str) -> Grouping:
    between = [
        (f"{low:,} to {high:,} {unit}", (low <= values) & (values < high))
        for low, high in pairwise(edges)
    ]
    below = (f"under {edges[0]:,} {unit}", values < edges[0])
    return Grouping(title, [below, *between, (f"from {edges[-1]:,} {unit}", values >= edges[-1])])


def describe_untested_groups(groupings: Iterable[Grouping]) -> str:
    """Return a sentence for each grouping in which the test rows cover one group only."""
    return "".join(
        f" The only {grouping.title} with enough rows to judge is “{large_groups[0][0]}”."
        for grouping in groupings
        if len(large_groups := grouping.list_large_groups()) == 1
        and large_groups[0][0] not in (_OTHER_LABEL, _MISSING_LABEL)
    )


def build_group_charts(
    groupings: Iterable[Grouping],
    build_bar: Callable[[Mask], Bar],
    measure: str,
    reference_value: float,
) -> list[Chart]:
    """Return a chart for each grouping with several large_groups groups, sorted by height."""
    group_charts = []
    for grouping in groupings:
        if len(shown := grouping.list_large_groups()) > 1:
            labels = [f"{name} ({rows.sum():,})" for name, rows in shown]
            bars = [build_bar(rows) for _, rows in shown]
            values, texts, colours = zip(*((b.value, b.text, b.colour) for b in bars), strict=True)
            title = f"By {grouping.title}"
            group_charts.append(
                charts.build_bar_chart(
                    title, labels, values, texts, measure, colours, reference_value
                )
            )
    return sorted(group_charts, key=lambda chart: -chart.height_px)
