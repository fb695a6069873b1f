"""The kinds of chart that reports use, as figures for Plotly's JavaScript."""

import html
from collections.abc import Mapping, Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np

from overflight.reporting.sections import Chart
from overflight.schema.batch import Array

# Okabe and Ito's colours, which are distinguishable in the common kinds of colour blindness.
BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION, YELLOW, BLACK = PALETTE = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000",
)  # fmt: skip
GREY = "#8A949E"
MAX_POINTS = 1500  # of a scatter plot
_LABEL_LENGTH = 34
_LAYOUT = {
    "margin": {"l": 10, "r": 16, "t": 10, "b": 10},
    "font": {"family": "system-ui, sans-serif", "size": 13, "color": "#1C2733"},
    "colorway": PALETTE,
    "legend": {
        "orientation": "h",
        "traceorder": "normal",
        "itemsizing": "constant",
        "y": 1.02,
        "yanchor": "bottom",
    },
}

PlotlyObject = dict[str, Any]


def find_plotly_script() -> Path:
    """Return the path of the `plotly` package's JavaScript. Its Python is never imported."""
    return Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))


def build_figure(chart: Chart) -> PlotlyObject:
    """Return the argument of `Plotly.newPlot`."""
    return _convert_to_json({"data": chart.traces, "layout": _LAYOUT | chart.layout})


def sample_indices(count: int, max_count: int) -> Array:
    """Return up to `max_count` sorted indices below `count`, drawn at random as data is cyclic."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, max_count), replace=False))


def build_axis(title: str = "", **attributes: Any) -> PlotlyObject:
    style = {"automargin": True, "gridcolor": "#E8ECF0", "zeroline": False, "hoverformat": ",.4~r"}
    return {"title": {"text": title, "standoff": 10, "font": {"size": 13}}, **style, **attributes}


def build_log_axis(title: str) -> PlotlyObject:
    ticks = np.outer(10.0 ** np.arange(-1, 6), (1, 2, 5)).ravel()
    return build_axis(title, type="log", tickvals=ticks, tickformat=",~f")


def build_time_axis() -> PlotlyObject:
    return build_axis(type="date", hoverformat="%Y-%m-%d %H:%M")


def format_axis_times(seconds: Array) -> list[str]:
    """Return local seconds since 1970 as the ISO text that a time axis takes."""
    return np.datetime_as_string(seconds.astype("datetime64[s]")).tolist()


def build_scatter(name: str, x: Any, y: Any, colour: str, **marker: Any) -> PlotlyObject:
    marker = {"color": colour, "size": 5, "opacity": 0.55} | marker
    return {"name": name, "x": x, "y": y, "mode": "markers", "marker": marker}


def build_line(
    name: str, x: Any, y: Any, colour: str, mode: str = "lines", **style: Any
) -> PlotlyObject:
    return {"name": name, "x": x, "y": y, "mode": mode, "line": {"color": colour} | style}


def build_lines(x: Any, ys: Mapping[str, Any], mode: str = "lines") -> list[PlotlyObject]:
    return [
        build_line(name, x, ys[name], colour, mode)
        for name, colour in zip(ys, PALETTE, strict=False)
    ]


def build_reference_line(x: Any, y: Any) -> PlotlyObject:
    """Return a dashed line with no legend entry."""
    return build_line("", x, y, BLACK, width=1, dash="dash") | {
        "showlegend": False,
        "hoverinfo": "skip",
    }


def build_bars(name: str, x: Any, y: Any, colour: str) -> PlotlyObject:
    return {"type": "bar", "name": name, "x": x, "y": y, "marker": {"color": colour}}


def build_chart(
    title: str, traces: Sequence[PlotlyObject], x: PlotlyObject, y: PlotlyObject, note: str = ""
) -> Chart:
    named = sum(trace.get("showlegend", True) for trace in traces)
    return Chart(title, traces, {"xaxis": x, "yaxis": y, "showlegend": named > 1}, note)


def build_bar_chart(
    title: str,
    labels: Sequence[str],
    values: Sequence[float],
    texts: Sequence[str],
    measure: str,
    colours: str | Sequence[str] = BLUE,
    mark: float | None = None,
) -> Chart:
    """Return horizontal bars, from the top down, with a dashed line at the value `mark`."""
    # Bars are placed by number: two long labels may be cut to the same text.
    positions = np.arange(len(labels))
    trace = build_bars("", values, positions, BLUE) | {
        "orientation": "h",
        "marker": {"color": colours},
    }
    trace |= {"hovertext": labels, "hoverinfo": "text"}
    limits = [-0.6, len(labels) - 0.4]
    names = build_axis(tickvals=positions, range=limits[::-1], showgrid=False, ticklabelstandoff=8)
    layout = {
        "xaxis": build_axis(measure, rangemode="tozero"),
        "yaxis": names | {"ticktext": list(map(_truncate_label, labels))},
        "yaxis2": names
        | {"ticktext": texts, "overlaying": "y", "side": "right", "tickmode": "array"},
        "bargap": 0.35,
        "showlegend": False,
        "dragmode": False,
    }
    # Plotly draws an axis only if a trace uses it.
    dashes = build_reference_line([mark, mark], limits) | {"yaxis": "y2"}
    return Chart(title, [trace, dashes], layout, height_px=80 + 26 * len(labels))


def build_confusion_chart(
    title: str, names: Sequence[str], truth: Array, predicted: Array, truth_label: str
) -> Chart:
    """Return the confusion matrix of two arrays of class indices, as a heat map."""
    size = len(names)
    counts = np.bincount(truth * size + predicted, minlength=size**2).reshape(size, size)
    trace = {
        "type": "heatmap",
        "x": names,
        "y": names,
        "z": counts / counts.sum(axis=1, keepdims=True).clip(1),
        "zmin": 0,
        "zmax": 1,
        "text": [[f"{count:,}" if count else "" for count in row] for row in counts.tolist()],
        "texttemplate": "%{text}",
        "colorscale": [[0, "#F4F7FA"], [1, SKY]],
        "showscale": False,
        "hoverinfo": "skip",
        "xgap": 2,
        "ygap": 2,
    }
    x, y = (
        build_axis(item, type="category", showgrid=False) for item in ("Predicted", truth_label)
    )
    return build_chart(title, [trace], x, y, "Predictions on the diagonal agree.")


def _truncate_label(label: str) -> str:
    """Keep the label's end, which distinguishes similar names."""
    half = _LABEL_LENGTH // 2
    return label if len(label) <= _LABEL_LENGTH else f"{label[: half - 1]}…{label[-half:]}"


def _convert_to_json(value: Any) -> Any:
    """Plotly reads tags in any label, so every string is escaped, whoever wrote it."""
    if isinstance(value, str):
        return html.escape(value, quote=False)
    if isinstance(value, float):
        return float(f"{value:.6g}") if np.isfinite(value) else None
    if isinstance(value, np.ndarray | np.generic):
        return _convert_to_json(value.tolist())
    if isinstance(value, Mapping):
        return {key: _convert_to_json(item) for key, item in value.items()}
    return list(map(_convert_to_json, value)) if isinstance(value, Sequence) else value
