"""The README's examples give what it says that they do."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(
    r"curl localhost:8000(\S+)\s+(?:\\\s+)?-d '(.*?)'\n(\{.*?\})\n(?:\n|```)", re.S
)


def is_close(actual, expected):
    """Another processor or library release may train a slightly different default model."""
    if isinstance(expected, dict):
        same = (is_close(actual[k], v) for k, v in expected.items() if k not in ("id", "version"))
        return actual.keys() == expected.keys() and all(same)
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(is_close, actual, expected))
    return actual == (
        pytest.approx(expected, rel=0.01, abs=0.03) if type(expected) is float else expected
    )


def test_each_curl_gives_the_response_that_is_shown(create_client):
    client, examples = create_client(), EXAMPLE.findall((ROOT / "README.md").read_text())
    assert len(examples) == 5
    for path, body, expected in examples:
        actual = client.post(path, content=body).json()
        assert is_close(actual, json.loads(expected)), actual


def test_every_link_between_the_docs_leads_to_a_file_and_a_heading():
    for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")):
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
