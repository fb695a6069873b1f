import numpy as np
import pytest

from overflight.formats.json_codec import read_records
from overflight.formats.table import Table
from overflight.schema.batch import build_object_array
from overflight.schema.validation import InputError
from overflight.tasks.base import HeldOut, TrainingContext
from overflight.tasks.fuel import TASK, trainer
from overflight.tasks.fuel.evaluation import is_covered
from overflight.tasks.fuel.features import clear_fields
from overflight.tasks.training import train_task

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SPLIT_BOUNDS = ((0, 800), (800, 1400), (1400, 2000))


def compute_mape(model, rows):
    return np.mean(np.abs(model.predict(rows).columns["fuel_kg"] / rows["fuel_kg"] - 1))


def clear_route_and_time(rows):
    return clear_fields(rows, "origin", "destination", "flight_time_min")


def test_fifty_flights_already_improve_on_the_physics(default_model, train_rows, test_rows):
    model = TASK.load_model(train_task(TASK, Table(train_rows.take(slice(0, 2000, 40)))).parameters)
    assert compute_mape(model, test_rows) < 0.75 * compute_mape(default_model, test_rows)


def test_intervals_from_fifty_flights_cover_steadily(fit_model, train_rows, test_rows):
    test_rows = clear_route_and_time(test_rows)
    models = (
        fit_model(clear_route_and_time(train_rows.take(slice(first, None, 40))))
        for first in range(8)
    )
    coverages = [
        is_covered(model.predict(test_rows), test_rows["fuel_kg"]).mean() for model in models
    ]
    assert min(coverages) > 0.82
    assert 0.87 < np.mean(coverages) < 0.96


def test_too_few_flights_are_rejected_and_the_held_out_ones_do_not_count(train_rows):
    with pytest.raises(InputError, match=r"at least 10 training flights; got 9 \(11 usable"):
        train_task(TASK, Table(train_rows.take(slice(11))))
    assert (
        train_task(
            TASK, Table(clear_route_and_time(train_rows.take(slice(12))))
        ).validation.evaluation.row_count
        == 2
    )


def test_the_same_rows_give_the_same_model(fit_model, train_rows, test_rows):
    first, again = (
        fit_model(clear_route_and_time(train_rows.take(slice(450)))).predict(test_rows)
        for _ in range(2)
    )
    assert np.array_equal(first.columns["upper_kg"], again.columns["upper_kg"])


def test_corrupt_labels_hardly_raise_the_error(fit_model, train_rows, test_rows):
    rows, test_rows = clear_route_and_time(train_rows), clear_route_and_time(test_rows)
    corrupt = rows.replace(
        fuel_kg=rows["fuel_kg"] * np.resize([5, *[1] * 49, 1.7, *[1] * 49], 2000)
    )
    assert compute_mape(fit_model(corrupt), test_rows) < 1.05 * compute_mape(
        fit_model(rows), test_rows
    )


def test_identical_flights_are_learnt(fit_model, predict_one):
    flight = {"aircraft_type": "A320", "distance_km": 900}
    rows, _ = read_records([flight | {"fuel_kg": 3500}] * 20, TASK.training)
    assert predict_one(fit_model(rows), **flight)["fuel_kg"] == pytest.approx(3500)


def test_a_type_and_an_airfield_that_only_the_data_know_are_learnt(fit_model, predict_one):
    rng = np.random.default_rng(0)
    flight = {"aircraft_type": "AT76", "origin": "AMS", "destination": "RIG-7"}
    flights = [
        flight | {"distance_km": km, "fuel_kg": (180 + 1.3 * km) * rng.normal(1, 0.02)}
        for km in rng.uniform(150, 900, 200).tolist()
    ]
    rows, _ = read_records(flights, TASK.training)
    assert TASK.find_invalid_training_rows(rows, {}) == []
    response = predict_one(fit_model(rows), **flight, distance_km=500)
    assert response["fuel_kg"] == pytest.approx(830, rel=0.02)
    assert response["warnings"] == []


def test_subsampling_many_flights_keeps_a_rare_type(monkeypatch, fit_model, train_rows):
    monkeypatch.setattr(trainer, "MAX_ROWS", 200)
    rows = clear_route_and_time(train_rows)
    rare = np.isin(np.arange(2000), np.flatnonzero(rows["aircraft_type"] == "B738")[::40])
    rows = rows.replace(
        aircraft_type=np.where(rare, "B739", rows["aircraft_type"]),
        fuel_kg=np.where(rare, 1.4, 1) * rows["fuel_kg"],
    )
    assert compute_mape(fit_model(rows), rows.take(rare)) < 0.05


@pytest.mark.parametrize("method", ["rvm", "efade-rvm", "jitl", "jitl-ordered"])
def test_each_of_the_papers_methods_runs_alone(fit_model, train_rows, test_rows, method):
    model, rows = (
        fit_model(clear_route_and_time(train_rows.take(slice(120))), method),
        clear_route_and_time(test_rows.take(slice(20))),
    )
    columns = model.predict(rows).columns
    assert compute_mape(model, rows) < 0.08
    assert model.describe()["method"] == method
    assert np.array_equal(columns["fuel_kg"], columns["global_rvm_kg"]) != method.startswith("jitl")
    assert model.predict(rows.take([7])).columns["fuel_kg"] == pytest.approx(columns["fuel_kg"][7])


@pytest.mark.parametrize(
    ("invalid", "field"),
    [
        ({"flight_time_min": 2, "fuel_kg": 3000}, "flight_time_min"),
        ({"flight_time_min": 2, "fuel_kg": 3000, "distance_km": 20}, "fuel_kg"),
        ({"fuel_kg": 35_000}, "fuel_kg"),
        ({"fuel_kg": 350}, "fuel_kg"),
        ({"distance_km": None, "origin": "AMS", "destination": "QQQQ"}, "destination"),
    ],
)
def test_an_implausible_row_is_excluded(invalid, field):
    flight = {"aircraft_type": "A320", "distance_km": 900, "fuel_kg": 3500}
    rows, _ = read_records([flight] * 9 + [flight | invalid], TASK.training)
    assert [(error.row, error.field) for error in TASK.find_invalid_training_rows(rows, {})] == [
        (9, field)
    ]


def test_intervals_are_calibrated_on_the_test_rows_with_the_model_that_excluded_them(train_rows):
    rows, context = clear_route_and_time(train_rows), TrainingContext({"method": "rvm"})
    fitted_rows, held_out, unseen = (rows.take(slice(*ends)) for ends in SPLIT_BOUNDS)
    selection = trainer.Selection({})
    parameters = trainer.fit_parameters(fitted_rows, selection, context)
    # A model that is far off shows whether its errors on the test rows are the ones used.
    biased_rows = fitted_rows.replace(fuel_kg=1.5 * fitted_rows["fuel_kg"])
    biased = trainer.fit_parameters(biased_rows, selection, context)
    coverages = []
    for test in (HeldOut(parameters, held_out), HeldOut(biased, held_out)):
        model = TASK.load_model(trainer.calibrate_intervals(parameters, selection, test))
        coverages.append(is_covered(model.predict(unseen), unseen["fuel_kg"]).mean())
    assert coverages == [pytest.approx(0.9, abs=0.06), 1]


def test_flights_with_and_without_a_flight_time_train_one_model(fit_model, train_rows, test_rows):
    rows = train_rows.take(slice(400))
    # Only the latest flights have a time, so that no fold has a timed submodel.
    minutes = np.where(np.arange(400) < 360, np.nan, rows["flight_time_min"])
    model = fit_model(rows.replace(flight_time_min=minutes))
    assert model.parameters.timed
    assert compute_mape(model, test_rows) < 0.04
    assert is_covered(model.predict(test_rows), test_rows["fuel_kg"]).mean() > 0.85


def test_rows_that_cannot_be_scored_have_no_loss(trained_model, test_rows):
    rows = test_rows.take(slice(2)).replace(aircraft_type=build_object_array(["ZZZZ", "A320"]))
    evaluation = TASK.evaluate_model(trained_model, rows, None)
    assert evaluation.row_count == 1
    assert np.isnan(evaluation.losses).tolist() == [True, False]
