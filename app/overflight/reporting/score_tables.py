"""The model's scores beside its baselines'."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from overflight.reporting import charts
from overflight.reporting.sections import Chart, Headline, ReportTable, format_label

MODEL = "model"
Scores = Mapping[str, Mapping[str, float]]  # as in an Evaluation


@dataclass(frozen=True)
class ScoreFormat:
    """How one of an Evaluation's measures is shown."""

    label: str
    unit: str = ""
    decimals: int = 2
    scale: float = 1
    best: Callable[[Sequence[float]], float] = min  # picks the best of several values

    def show(self, value: float) -> str:
        return f"{self.scale * value:z,.{self.decimals}f} {self.unit}".strip()


def build_fraction_format(label: str) -> ScoreFormat:
    """Return the format of a measure from 0 to 1, of which more is better."""
    return ScoreFormat(label, "%", 1, 100, max)


def find_nearest_zero(values: Sequence[float]) -> float:
    return min(values, key=abs)


COVERAGE = build_fraction_format("Inside the 90 % interval")


def format_baseline_name(method: str) -> str:
    return "This model" if method == MODEL else method[0].upper() + format_label(method[1:])


def build_score_table(
    title: str, scores: Scores, measures: Mapping[str, ScoreFormat]
) -> ReportTable:
    """Return a table of all `scores`. A measure not in `measures` is labelled by its key."""
    table_rows: list[list[str]] = []
    bold = set()
    for key in scores[MODEL]:
        measure = measures.get(key, ScoreFormat(format_label(key), decimals=3))
        values = [method_scores[key] for method_scores in scores.values() if key in method_scores]
        cells = [
            measure.show(method_scores[key]) if key in method_scores else ""
            for method_scores in scores.values()
        ]
        if key in measures and len(values) > 1:
            best = measure.show(measure.best(values))
            bold |= {
                (len(table_rows), column_index)
                for column_index, cell in enumerate(cells, 1)
                if cell == best
            }
        table_rows.append([measure.label, *cells])
    headers = ["Measure", *map(format_baseline_name, scores)]
    return ReportTable(
        title, headers, table_rows, "The best of each row is in bold.", frozenset(bold)
    )


def build_score_chart(title: str, scores: Scores, key: str, measure: ScoreFormat) -> Chart:
    values = [method_scores[key] for method_scores in scores.values()]
    return charts.build_bar_chart(
        title,
        list(map(format_baseline_name, scores)),
        [measure.scale * value for value in values],
        list(map(measure.show, values)),
        f"{measure.label}, {measure.unit}".strip(", "),
        [charts.BLUE if method == MODEL else charts.GREY for method in scores],
    )


def compare_with_baselines(scores: Scores, key: str, error: str = "error") -> list[Headline]:
    """Return a headline for each baseline, on the model's relative error `key`."""
    headlines = []
    for method, method_scores in scores.items():
        if method != MODEL and method_scores[key] > 0:
            change = round(100 * (scores[MODEL][key] / method_scores[key] - 1))
            if change:
                value = f"{abs(change)} % {'less' if change < 0 else 'more'}"
                headlines.append(Headline(value, f"{error} than {format_label(method)}"))
            else:
                headlines.append(Headline("The same", f"{error} as {format_label(method)}"))
    return headlines
