import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

from overflight.schema.batch import RecordBatch, build_object_array
from overflight.tasks.fuel import TASK
from overflight.tasks.fuel.features import clear_fields
from overflight.tasks.fuel.report import compute_ablations
from overflight.tasks.fuel.schema import SIMILAR

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
FIELDS = TASK.request.by_name
OPTIONAL = [name for name in FIELDS if name not in ("aircraft_type", "distance_km")]
MASSES = ("takeoff_mass_kg", "payload_kg", "passengers")
SIDE_FIELDS = ("aircraft_age_years", "cruise_altitude_m", *MASSES, "tail", "airline")
TYPICAL_REQUEST = {"aircraft_type": "A320", "origin": "AMS", "destination": "FCO", "airline": "NTH"}


def compute_relative_width(columns):
    return np.mean(np.log(columns["upper_kg"] / columns["lower_kg"]))


def generate_requests(model, template, rng):
    """Return requests across the allowed ranges, with random fields missing."""
    columns = {name: column.copy() for name, column in template.columns.items()}
    columns["aircraft_type"][::2] = rng.choice(list(model.encoder.types), len(template))[
        ::2
    ].tolist()
    for name, field in FIELDS.items():
        if field.maximum is not None:
            values = (
                field.minimum + (field.maximum - field.minimum) * rng.random(len(template)) ** 3
            )
            columns[name] = np.where(rng.random(len(template)) < 0.4, values.round(), columns[name])
        if name in OPTIONAL:
            columns[name][rng.random(len(template)) < 0.4] = field.build_empty_column(1)[0]
    return RecordBatch(columns)


@pytest.fixture(scope="module")
def adversarial_model(fit_model, train_rows):
    """Return a model of flights whose fuel falls with mass, and oscillates with distance."""
    rows = train_rows.take(slice(250))
    factor = (rows["payload_kg"] / 15_000) ** -1 * np.exp(0.4 * np.sin(rows["distance_km"] / 90))
    return fit_model(rows.replace(fuel_kg=rows["fuel_kg"] * factor))


@pytest.mark.parametrize("fixture_name", ["default_model", "trained_model", "adversarial_model"])
@pytest.mark.parametrize("name", ["distance_km", *MASSES])
def test_fuel_is_positive_and_never_falls_with_distance_or_mass(
    request, test_rows, fixture_name, name
):
    model, field = request.getfixturevalue(fixture_name), FIELDS[name]
    requests = generate_requests(model, test_rows.take(slice(150)), np.random.default_rng(0))
    sweep = field.minimum + np.append(0, np.geomspace(1, field.maximum - field.minimum, 99))
    rows = requests.take(np.repeat(np.arange(150), 100)).replace(**{name: np.tile(sweep, 150)})
    columns = model.predict(rows).columns
    assert np.isfinite(columns["upper_kg"]).all()
    assert (columns["lower_kg"] > 0).all()
    assert np.diff(np.log(columns["fuel_kg"]).reshape(150, 100)).min() > -1e-9


def test_a_prediction_does_not_depend_on_the_other_rows(trained_model, test_rows):
    requests = generate_requests(
        trained_model, test_rows.take(np.arange(3000) % 1000), np.random.default_rng(1)
    )
    together = trained_model.predict(requests)
    similar = together.private()["similar"]
    for row in range(0, 3000, 150):
        alone = trained_model.predict(requests.take([row]))
        assert alone.private()["similar"][0] == similar[row]
        for name, column in alone.columns.items():
            assert column[0] == pytest.approx(together.columns[name][row], rel=1e-10)
        assert all(mask[0] == together.warnings[text][row] for text, mask in alone.warnings.items())


def test_later_flights_beat_every_baseline_and_are_covered(trained_model, train_rows, test_rows):
    scores = TASK.evaluate_model(trained_model, test_rows, train_rows).scores
    for case in ("", ", no flight time"):
        model_scores = scores[f"model{case}"]
        for baseline in ("physics", "gradient boosting"):
            assert model_scores["mape_percent"] < 0.95 * scores[baseline + case]["mape_percent"]
        assert 0.86 < model_scores["coverage"] < 0.94
    assert scores["model"]["rmse_kg"] < scores["group mean"]["rmse_kg"]


def test_without_optional_fields_it_does_as_well_as_a_model_that_never_had_them(
    trained_model, fit_model, train_rows, test_rows
):
    minimal = clear_fields(test_rows, *OPTIONAL)
    plain = TASK.evaluate_model(
        fit_model(clear_fields(train_rows, *OPTIONAL)), minimal, None
    ).scores["model"]
    model_scores = TASK.evaluate_model(trained_model, minimal, None).scores["model"]
    assert model_scores["mape_percent"] < 1.05 * plain["mape_percent"]
    assert model_scores["coverage"] > 0.85


@pytest.mark.parametrize("missing", [("flight_time_min",), MASSES, ("headwind_mps",), ("origin",)])
def test_a_missing_field_widens_the_interval(trained_model, test_rows, missing):
    complete = (
        test_rows if missing == ("flight_time_min",) else clear_fields(test_rows, "flight_time_min")
    )
    less, more = (
        trained_model.predict(rows).columns for rows in (clear_fields(complete, *missing), complete)
    )
    assert compute_relative_width(less) > compute_relative_width(more)


def compute_bias(model, rows):
    return np.median(model.predict(rows).columns["fuel_kg"] / rows["fuel_kg"]) - 1


@pytest.mark.parametrize(
    ("count", "typical_missing", "unusual_missing"),
    [(1, (), SIDE_FIELDS), (1, ("headwind_mps",), ()), (100, ("headwind_mps",), ())],
)
def test_flights_with_other_missing_fields_do_not_bias_requests(
    fit_model, train_rows, test_rows, count, typical_missing, unusual_missing
):
    train_rows = clear_fields(train_rows, "flight_time_min")
    unusual = clear_fields(train_rows.take(np.arange(count) * 20), *unusual_missing)
    delay_s = 2e8 if count == 1 else 0  # an outcome that comes years later weighs much
    unusual = unusual.replace(fuel_kg=0.8 * unusual["fuel_kg"], time=unusual["time"] + delay_s)
    model = fit_model(RecordBatch.concat([clear_fields(train_rows, *typical_missing), unusual]))
    for hidden_count in range(len(SIDE_FIELDS) + 1):
        requests = clear_fields(
            test_rows, "flight_time_min", "time", *typical_missing, *SIDE_FIELDS[:hidden_count]
        )
        assert abs(compute_bias(model, requests)) < 0.04, SIDE_FIELDS[:hidden_count]


@pytest.mark.parametrize(
    ("new", "code"),
    [
        ({"aircraft_type": "B789"}, "untrained_aircraft_type"),
        ({"destination": "WAW"}, "untrained_category"),
        ({"destination": "DXB"}, "extrapolated_distance"),
        ({"airline": "XYZ"}, "untrained_category"),
    ],
)
def test_a_new_value_falls_back_to_the_physics_with_a_warning(
    trained_model, default_model, predict_one, new, code
):
    typical, response = (
        predict_one(trained_model, **TYPICAL_REQUEST),
        predict_one(trained_model, **TYPICAL_REQUEST | new),
    )
    assert typical["warnings"] == []
    assert code in response["warnings"]
    assert compute_relative_width(response) > compute_relative_width(typical)
    assert response["fuel_kg"] == pytest.approx(
        predict_one(default_model, **TYPICAL_REQUEST | new)["fuel_kg"], rel=0.12
    )


def test_a_past_flight_is_the_most_similar_to_itself(trained_model, train_rows):
    rows = train_rows.take(slice(0, 2000, 100))
    similar = trained_model.predict(rows).private()["similar"]
    assert [flights[0]["fuel_kg"] for flights in similar] == rows["fuel_kg"].tolist()
    assert {len(flights) for flights in similar} == {5}
    assert set(similar[0][0]) == {item.name for item in SIMILAR.items}
    json.dumps(similar.tolist(), allow_nan=False)


def test_a_rare_type_shows_only_its_own_flights(fit_model, train_rows):
    rows = train_rows.take(slice(12)).replace(
        aircraft_type=build_object_array(["A321"] * 2 + ["A320"] * 10)
    )
    similar = fit_model(rows).predict(rows.take(slice(1))).private()["similar"][0]
    assert [flight["fuel_kg"] for flight in similar] == rows["fuel_kg"][:2].tolist()


def test_a_type_that_never_flew_has_no_similar_flights(trained_model, test_rows):
    rows = test_rows.take(slice(1)).replace(aircraft_type=build_object_array(["B789"]))
    assert trained_model.predict(rows).private()["similar"][0] == []


def test_the_response_has_co2_and_the_global_rvm(trained_model, predict_one):
    response = predict_one(trained_model, **TYPICAL_REQUEST)
    assert response["co2_kg"] == pytest.approx(3.16 * response["fuel_kg"])
    assert response["global_rvm_kg"] == pytest.approx(response["fuel_kg"], rel=0.03)


def test_the_description_is_json_and_has_the_documented_keys(trained_model):
    description = json.loads(json.dumps(trained_model.describe(), allow_nan=False))
    assert description["method"] == "ensemble"
    assert list(description) == [
        *("method", "aircraft_types", "flights_by_type", "routes", "airlines", "tails"),
        *("relevance_vectors", "widths", "neighbour_share", "member_weights"),
    ]


def test_the_rvm_is_needed_for_a_smooth_interaction(fit_model, sample_rows):
    rows = clear_fields(sample_rows, "flight_time_min")
    phase = rows["headwind_mps"] / 9 + rows["cruise_altitude_m"] / 700
    rows = rows.replace(fuel_kg=rows["fuel_kg"] * np.exp(0.12 * np.sin(phase)))
    model, held_out = fit_model(rows.take(slice(2000))), rows.take(slice(2000, None))
    ablations = compute_ablations(model, held_out)
    weight, mape_alone, mape_without = ablations.pop("jitl_rvm")
    assert weight > 0.5
    assert mape_without > 1.2 * ablations["base"][2]
    assert all(mape_alone < 0.9 * other_mape for _, other_mape, _ in ablations.values())
    columns = model.predict(held_out).columns
    assert not np.array_equal(columns["global_rvm_kg"], columns["fuel_kg"])


def test_scoring_imports_no_heavy_library(trained_model, test_rows):
    script = """
import pickle, sys
from overflight.tasks.fuel import TASK
parameters, rows = pickle.load(sys.stdin.buffer)
TASK.load_model(parameters).predict(rows).private()
print(*{"openap", "pandas", "scipy", "sklearn"} & set(sys.modules))
"""
    payload = pickle.dumps((trained_model.parameters, test_rows.take(slice(3))))
    assert subprocess.check_output([sys.executable, "-c", script], input=payload).strip() == b""
