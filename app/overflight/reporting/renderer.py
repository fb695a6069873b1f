"""Renders a report as one self-contained HTML file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from overflight.reporting import charts
from overflight.reporting.sections import Chart, Section, format_label

if TYPE_CHECKING:
    from jinja2 import Template

REPORT = "report.html"
# Allows the page's inline scripts, styles and images, and no network request.
CONTENT_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "img-src data:; base-uri 'none'; form-action 'none'"
)


@dataclass(frozen=True)
class ReportPage:
    task_name: str
    summary: str
    basis: str
    sources: Sequence[str]
    scored_row_count: int
    sections: Sequence[Section]
    metadata: Mapping[str, Any]  # JSON values


def render_page(page: ReportPage) -> bytes:
    """Return `page` as UTF-8 HTML, with Plotly's script inline."""
    text = _load_template().render(
        page=page,
        created_at=datetime.now(UTC),
        policy=CONTENT_POLICY,
        plotly=charts.find_plotly_script().read_text(encoding="utf-8"),
    )
    return text.encode(errors="replace")  # a file name need not be valid Unicode


@cache
def _load_template() -> "Template":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("overflight.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": charts.build_figure, "label": format_label}
    environment.tests["chart"] = lambda part: isinstance(part, Chart)
    return environment.get_template("page.html")
