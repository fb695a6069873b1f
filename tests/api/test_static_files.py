import mimetypes
from pathlib import Path

import overflight.console

EXPECTED_TYPES = {
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".png": "image/png",
}


def test_media_types_do_not_depend_on_the_system_registry(create_client, monkeypatch):
    client = create_client()
    mimetypes.init()
    for suffix in EXPECTED_TYPES:
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    assert mimetypes.guess_type("main.js")[0] == "text/plain"
    directory = Path(overflight.console.__file__).parent / "static"
    paths = [f"console/{file.relative_to(directory).as_posix()}" for file in directory.rglob("*.*")]
    paths += [
        "plotly.min.js",
        "docs/swagger-ui-bundle.js",
        "docs/swagger-ui.css",
        "docs/favicon.png",
    ]
    for path in paths:
        response = client.get(f"/assets/{path}")
        assert response.headers["content-type"].split(";")[0] == EXPECTED_TYPES[Path(path).suffix]
