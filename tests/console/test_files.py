"""The view that scores a user's file."""

import csv

from tests.console.driver import FLIGHT


def test_a_dropped_file_is_corrected_and_downloaded_scored(console, api):
    console.open_view("files/noise")
    text = "Bird,operation,Gap,height_m\nB738,departure,3000,600\nQQQQ,arrival,3000,600\n"
    console.page.locator(".drop").evaluate(
        """(zone, text) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([text], "mine.csv"));
            zone.dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }""",
        text,
    )
    console.wait_until_idle()
    assert "no column for aircraft_type" in console.get_text("[role=alert]")
    for label, choice in (
        ("Aircraft type: header", "Bird"),
        ("Distance (m): header", "Gap"),
        ("Distance (m): unit", "ft"),
    ):
        console.page.get_by_label(label).select_option(choice)
        console.wait_until_idle()
    assert "1\nwill get an error" in console.get_text()

    good, bad = csv.DictReader(console.download("Download the scored file").splitlines())
    wanted = api.post("/v1/noise/predict", json=FLIGHT | {"distance_m": 914.4}).json()
    assert float(good["level_db"]) == wanted["level_db"]
    assert "QQQQ" in bad["error"]


def test_one_value_replaces_a_column_until_it_is_cleared(console):
    console.open_view("files/noise")
    console.upload(".drop input", "aircraft_type,operation,distance_m,height_m\nB738,DEP,900,600\n")
    for typed, read in (("A320", "A320"), ("", "B738")):
        value = console.page.get_by_label("Aircraft type: value")
        value.fill(typed)
        value.press("Enter")
        console.wait_until_idle()
        assert console.get_rows("The first rows, as they were read")[0][0] == read
        assert console.page.evaluate("document.activeElement.ariaLabel") == "Aircraft type: value"
