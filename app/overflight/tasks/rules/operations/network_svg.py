"""The belief network as SVG: features on top, then the band, then any children."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape

from overflight.reporting.noise_events import METRIC_NAMES
from overflight.tasks.base import Json
from overflight.tasks.rules.config import BAND_FLOORS
from overflight.tasks.rules.features import RULE_ATTRIBUTES

CARD_WIDTH, GAP, LINE_HEIGHT = 196, 22, 18
MAX_STATES = 6
CARD_HEIGHT = 40 + LINE_HEIGHT * (MAX_STATES + 1)
TOP_MARGIN, ROW_GAP = 170, 90
MAX_LABEL_LENGTH = 14
BLUE, GREY = "#1d5fa8", "#8b97a5"


def render_svg(nodes: Sequence[Json], edges: Sequence[Json], metric: str, event_count: int) -> str:
    """Return an SVG document of the `nodes` and `edges` of the network response."""
    features = [node["name"] for node in nodes if node["name"] in RULE_ATTRIBUTES]
    children = [node["name"] for node in nodes if node["name"] not in (*RULE_ATTRIBUTES, "band")]
    rows = [row for row in (features, ["band"], children) if row]
    width = max(4, *map(len, rows)) * (CARD_WIDTH + GAP) + GAP
    height = TOP_MARGIN + len(rows) * (CARD_HEIGHT + ROW_GAP) - ROW_GAP + GAP
    anchors = {  # the center of each card's top side
        name: (
            width / 2 + (index - (len(row) - 1) / 2) * (CARD_WIDTH + GAP),
            TOP_MARGIN + row_index * (CARD_HEIGHT + ROW_GAP),
        )
        for row_index, row in enumerate(rows)
        for index, name in enumerate(row)
    }
    title = f"What decides an event's {METRIC_NAMES[metric]} band, from {event_count:,} events"
    legend = (
        "Bars are shares of the events. Blue edges lead to the band; grey ones are other links."
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'role="img" font-family="sans-serif" font-size="12" fill="#1c2530"><title>{title}</title>',
        *(
            f'<marker id="{colour[1:]}" viewBox="0 0 10 10" refX="9" refY="5" markerWidth="11" '
            'markerHeight="11" markerUnits="userSpaceOnUse" orient="auto">'
            f'<path d="M0 0L10 5L0 10z" fill="{colour}"/></marker>'
            for colour in (BLUE, GREY)
        ),
        '<rect width="100%" height="100%" fill="#fff"/>',
        _render_text(GAP, 32, title, 'font-size="18" font-weight="bold"'),
        _render_text(GAP, 52, legend),
        *(part for edge in edges for part in _render_edge(edge, anchors)),
        *(part for node in nodes for part in _render_node(node, *anchors[node["name"]])),
        "</svg>",
    ]
    return "\n".join(parts)


def _render_edge(edge: Json, anchors: Mapping[str, tuple[float, int]]) -> Iterator[str]:
    (x1, y1), (x2, y2) = anchors[edge["from"]], anchors[edge["to"]]
    colour = BLUE if edge["to"] == "band" else GREY
    if y1 == y2:  # between features: an arch above them
        span = (x2 - x1) / (CARD_WIDTH + GAP)
        x1, x2, control_y = x1 + 84 - 14 * span, x2 - 84 + 14 * span, y1 - 14 - 24 * span
        path = f"M{x1} {y1}C{x1} {control_y} {x2} {control_y} {x2} {y2}"
    elif "band" in (edge["from"], edge["to"]):
        offset = (x2 - x1) / 7
        x1, x2 = (x1, x2 - offset) if edge["to"] == "band" else (x1 + offset, x2)
        path = f"M{x1} {y1 + CARD_HEIGHT}L{x2} {y2}"
    else:  # a child's card names the features that it depends on: lines would hide the band
        return
    thickness = 2 if edge["rules"] else 1
    yield (
        f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="{thickness}" '
        f'marker-end="url(#{colour[1:]})"/>'
    )
    if edge["rules"]:
        label = f"{edge['rules']} rule{'s' * (edge['rules'] > 1)}"
        halo = 'text-anchor="middle" stroke="#fff" stroke-width="6" paint-order="stroke"'
        yield _render_text(x1 + (x2 - x1) / 4, y1 + CARD_HEIGHT + ROW_GAP / 4 + 4, label, halo)


def _render_node(node: Json, center: float, top: int) -> Iterator[str]:
    left, is_band = center - CARD_WIDTH / 2, node["name"] == "band"
    bars = list(zip(node["states"], node["shares"], strict=True))
    if is_band:
        bars = [(f"{band}: {BAND_FLOORS[band]}", fraction) for band, fraction in bars]
    else:
        bars.sort(key=lambda pair: -pair[1])
    yield (
        f'<rect x="{left}" y="{top}" width="{CARD_WIDTH}" height="{CARD_HEIGHT}" rx="8" '
        f'fill="{"#eaf2fb" if is_band else "#f7f8fa"}" stroke="{BLUE if is_band else GREY}"/>'
    )
    yield _render_text(left + 10, top + 22, node["name"], 'font-size="14" font-weight="bold"')
    for line, (state, fraction) in enumerate(bars[:MAX_STATES]):
        y = top + 44 + line * LINE_HEIGHT
        label = state if len(state) <= MAX_LABEL_LENGTH else f"{state[: MAX_LABEL_LENGTH - 1]}…"
        yield f"<g><title>{escape(state)}</title>{_render_text(left + 10, y, label)}</g>"
        bar = f'x="{left + 112}" y="{y - 10}" width="{42 * fraction:.1f}" height="11"'
        yield f'<rect {bar} fill="{BLUE}"/>'
        yield _render_text(left + CARD_WIDTH - 8, y, f"{fraction:.0%}", 'text-anchor="end"')
    if (hidden_count := len(bars) - MAX_STATES) > 0:
        yield _render_text(
            left + 10,
            top + 44 + MAX_STATES * LINE_HEIGHT,
            f"and {hidden_count} more",
            'fill="#5b6673"',
        )
    if "band" in node["parents"] and (features := node["parents"][:-1]):
        names = ", ".join(feature.removeprefix("aircraft_") for feature in features)
        yield _render_text(left + 4, top + CARD_HEIGHT + 13, f"and from {names}", 'font-size="9"')


def _render_text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {style}>{escape(text)}</text>'
