"""The console's page and files, under a policy that blocks every other source."""

import hashlib
import json
import re
from base64 import b64encode
from functools import cache
from importlib.metadata import version
from pathlib import Path
from string import Template
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.staticfiles import StaticFiles

from overflight.reporting import charts
from overflight.reporting.sections import Chart

_DIRECTORY = Path(__file__).parent
# Plotly adds its rules, through the CSSOM, to a style element that is empty.
_EMPTY_STYLE = f"'sha256-{b64encode(hashlib.sha256(b'').digest()).decode()}'"
CONTENT_POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_STYLE}; connect-src 'self'; "
    "img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# It also writes a style sheet for tiled maps, which we do not use and the policy would reject with
# an error. It does not if an element already has that sheet's id, so the page has a placeholder.
_MAP_STYLE_ID = re.compile(rb'createElement\("style"\);\w+\.id="(\w+)"')
# `mimetypes` reads the Windows registry, where .js may be text/plain. Browsers reject such scripts.
MEDIA_TYPES = {
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".png": "image/png",
    ".svg": "image/svg+xml",
}


class TypedStaticFiles(StaticFiles):
    def file_response(self, full_path: Any, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(full_path, *args, **kwargs)
        suffix = Path(full_path).suffix.lower()
        response.headers["Content-Type"] = MEDIA_TYPES.get(suffix, "application/octet-stream")
        # After an upgrade, a browser must not mix cached modules with new ones.
        response.headers["Cache-Control"] = "no-cache"
        return response


def add_console(app: FastAPI, assets: str) -> None:
    """Serve the page at / and its files under `assets`."""

    @app.get("/", include_in_schema=False)
    def get_page() -> Response:
        headers = {"Content-Security-Policy": CONTENT_POLICY, "Cache-Control": "no-cache"}
        return HTMLResponse(_render_page(assets), headers=headers)

    @app.get(f"{assets}/plotly.min.js", include_in_schema=False)
    def get_plotly_script() -> Response:
        headers = {"Cache-Control": "max-age=31536000, immutable"}  # its URL includes its version
        return FileResponse(
            charts.find_plotly_script(), headers=headers, media_type=MEDIA_TYPES[".js"]
        )

    app.mount(f"{assets}/console", TypedStaticFiles(directory=_DIRECTORY / "static"))


@cache
def _render_page(assets: str) -> str:
    theme = {
        "plotly": f".{assets}/plotly.min.js?v={version('plotly')}",
        "layout": charts.build_figure(Chart("", [], {}))["layout"],
        "axis": charts.build_axis(),
        "grey": charts.GREY,
    }
    map_style_ids = _MAP_STYLE_ID.findall(charts.find_plotly_script().read_bytes())
    placeholders = [f'<template id="{style_id.decode()}"></template>' for style_id in map_style_ids]
    return Template((_DIRECTORY / "page.html").read_text(encoding="utf-8")).substitute(
        files=f".{assets}/console",
        theme=json.dumps(theme),
        placeholders="".join(placeholders),
    )
