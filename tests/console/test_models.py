"""Trained models: activating them, and what the views then show."""

import pytest

from overflight.formats.table import Table
from overflight.services.training import store_model
from overflight.storage.model_registry import get_model_registry
from overflight.tasks.registry import TASKS
from overflight.tasks.training import generate_sample_rows, train_task
from tests.console.driver import FLIGHT


@pytest.fixture
def activate_trained(console, server_directory):
    """Trains a task on its sample, and activates that version in the console."""

    def activate(name):
        task = TASKS[name]
        trained = train_task(task, Table(generate_sample_rows(task).take(slice(200))))
        version = store_model(
            get_model_registry(server_directory / "models", name), trained
        ).version
        console.open_view(f"models/{name}")
        console.press_button(f"Activate {version}")
        return version

    return activate


def test_a_trained_model_is_activated_drawn_beside_doc_29_and_rolled_back(
    console, api, activate_trained
):
    physics_db = api.post("/v1/noise/predict", json=FLIGHT).json()["level_db"]
    version = activate_trained("noise")
    assert api.get("/v1/models/noise").json()["active"] == version

    console.open_view("noise")
    doc29 = console.get_trace("Doc 29")
    doc29_db = dict(zip(doc29["x"], doc29["y"], strict=True))
    assert doc29_db[794] > physics_db > doc29_db[1000]
    assert console.get_trace("This model")["y"] != doc29["y"]
    assert "SIMULATED" in console.get_text(".basis")
    assert "B744" in console.page.locator(".chart").nth(1).text_content()

    console.open_view("models/noise")
    report = console.page.get_by_role("link", name="Open").last.get_attribute("href")
    assert api.get(report).headers["content-type"].startswith("text/html")
    console.press_button("Roll back")
    assert api.get("/v1/models/noise").json()["card"]["basis"] == "physics"


def test_a_trained_fuel_model_shows_its_similar_flights_and_calls_them_simulated(
    console, api, activate_trained
):
    activate_trained("fuel")
    scores = api.get("/v1/models/fuel").json()["card"]["scores"]
    assert "later simulated rows" in console.get_text()
    coverage = f"{100 * scores['model']['coverage']:.1f}\xa0%"
    assert console.get_rows("Scores")[-1][:2] == ["Coverage", coverage]

    console.open_view("overview")
    untimed = scores["model, no flight time"]["mape_percent"]
    accuracy = console.get_text("[aria-label=Fuel] .accuracy")
    _, _, shown = accuracy.partition("With no flight time, MAPE is ")
    assert float(shown.split()[0]) == pytest.approx(untimed, abs=0.0051)

    console.open_view("fuel")
    console.page.fill("[name=payload_kg]", "12345")
    console.press_button("Predict")
    (entry,) = (
        each
        for each in api.get("/v1/history?task=fuel").json()["items"]
        if (each["request"] or {}).get("payload_kg") == 12345
    )
    burnt_kg = [flight["fuel_kg"] for flight in entry["answer"]["similar"]]
    listed_kg = [float(row[-1].replace(",", "")) for row in console.get_rows("Similar flights")]
    assert burnt_kg
    assert listed_kg == pytest.approx(burnt_kg, abs=0.51)
    drawn_kg = {x for trace in console.get_traces() for x in trace["x"]}
    assert drawn_kg >= {*burnt_kg, entry["answer"]["fuel_kg"]}
    assert "nearest simulated flights" in console.get_text()

    console.open_view("history")
    row = next(row for row in console.get_rows("Requests") if "12,345" in row[3])
    assert row[4].endswith("kg Simulated")
    console.open_view("models/fuel")
    console.press_button("Roll back")
