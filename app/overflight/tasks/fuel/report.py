"""The fuel model's sections of the training report."""

from dataclasses import replace
from functools import partial

import numpy as np

from overflight.reporting import charts, score_tables
from overflight.reporting.groups import Grouping, group_by_band, group_by_name
from overflight.reporting.residuals import (
    Estimates,
    Quantity,
    build_coverage_headline,
    build_regression_sections,
)
from overflight.reporting.score_tables import MODEL, ScoreFormat, Scores
from overflight.reporting.sections import Chart, Headline, ReportTable, Section
from overflight.schema.batch import RecordBatch, build_object_array
from overflight.schema.validation import compute_valid_mask
from overflight.tasks.base import Task, TrainingResult
from overflight.tasks.fuel.components.ensemble import PRIOR_WEIGHTS, predict_ensemble
from overflight.tasks.fuel.evaluation import UNTIMED_KEYS, compute_metrics
from overflight.tasks.fuel.features import clear_fields
from overflight.tasks.fuel.methods import METHODS
from overflight.tasks.fuel.model import FuelModel
from overflight.tasks.fuel.parameters import EnsembleParameters, Hyperparameters
from overflight.tasks.fuel.schema import REQUEST
from overflight.tasks.scoring import score_as_requests

FUEL = Quantity("fuel", "kg", relative=True)
MAPE = "mape_percent"
SCORE_FORMATS = {
    MAPE: ScoreFormat("Typical error (MAPE)", "%"),
    "rmse_kg": ScoreFormat("RMSE", "kg", 0),
    "r2": ScoreFormat("R²", decimals=4, best=max),
    "bias_percent": ScoreFormat("Bias of the total", "%", best=score_tables.find_nearest_zero),
    "coverage": score_tables.COVERAGE,
}
INPUT_GROUPS = {
    "Aircraft type": ("aircraft_type",),
    "Distance and airports": ("distance_km", "origin", "destination"),
    "Payload and mass": ("payload_kg", "takeoff_mass_kg", "passengers"),
    "Flight time": ("flight_time_min",),
    "Cruise altitude": ("cruise_altitude_m",),
    "Headwind": ("headwind_mps",),
    "Airline": ("airline",),
    "Tail": ("tail",),
    "Aircraft age": ("aircraft_age_years",),
    "Time of departure": ("time",),
}
MAX_SLOW_ROWS = 250  # for a method that fits a model per request
MEMBER_LABELS = {
    "jitl_rvm": "Just-in-time RVMs (the paper's method)",
    "residual_trees": "Boosted trees of the residual",
    "level_trees": "Boosted trees of the fuel",
    "group_mean": "Mean by route and type",
}
# Title -> the longest distance plotted, in km, and the types.
PLOTTED_FLEETS = {
    "Single-aisle aircraft": (4000, ("A321", "B738", "A20N", "E170")),
    "Wide-body aircraft": (10_000, ("A388", "B77W", "A333", "B789")),
}


def build_report_sections(task: Task[FuelModel], result: TrainingResult) -> list[Section]:
    """Return the sections on the test rows, or on the physics if there was no training."""
    if (validation := result.validation) is None:
        return [_build_physics_section(task.load_model(result.parameters))]
    model = task.load_model(validation.parameters)
    build_sections = partial(
        build_regression_sections,
        validation.test_rows,
        partial(_compute_estimates, model),
        partial(_build_groupings, model),
    )
    # A method that fits a model per request is too slow for permutation importance.
    is_slow = METHODS[model.parameters.method].fits_per_request
    sections = build_sections({}, MAX_SLOW_ROWS) if is_slow else build_sections(INPUT_GROUPS)
    return [
        _build_accuracy_section(validation.evaluation.scores),
        *sections,
        *_build_member_sections(model, validation.test_rows),
    ]


def compute_ablations(model: FuelModel, rows: RecordBatch) -> dict[str, tuple[float, float, float]]:
    """Return each member's weight, the MAPE with it alone, and the MAPE with its weight zeroed.

    The submodel is the timed one if any of `rows` has a flight time. The key "base" is for the base
    prediction, whose last value is the whole blend's MAPE. Other methods have no members.
    """
    is_timed = bool(rows.is_present("flight_time_min").any())
    submodel = model.parameters.get_submodel(is_timed)
    if not submodel or not isinstance(regressor := submodel.regressor, EnsembleParameters):
        return {}
    flights = model.encoder.encode_flights(rows)
    routed = regressor.hyperparameters.member_weights or PRIOR_WEIGHTS
    unrouted = regressor.hyperparameters.unrouted_member_weights or PRIOR_WEIGHTS

    def compute_mape(overrides: dict[str, float]) -> float:
        hyperparameters = Hyperparameters(
            member_weights=routed | overrides, unrouted_member_weights=unrouted | overrides
        )
        estimate = predict_ensemble(replace(regressor, hyperparameters=hyperparameters), flights)
        return compute_metrics(np.exp(estimate.log_fuel), rows["fuel_kg"])[MAPE]

    zeros = dict.fromkeys(routed, 0.0)
    return {"base": (1 - sum(routed.values()), compute_mape(zeros), compute_mape({}))} | {
        name: (weight, compute_mape(zeros | {name: 1.0}), compute_mape({name: 0.0}))
        for name, weight in routed.items()
    }


def _build_member_sections(model: FuelModel, rows: RecordBatch) -> list[Section]:
    rows = rows.take(compute_valid_mask(len(rows), model.validate_requests(rows)))
    cases = {"Members, with no flight time": clear_fields(rows, "flight_time_min")}
    if model.parameters.timed and (is_timed := rows.is_present("flight_time_min")).any():
        cases["Members, with the flight time"] = rows.take(is_timed)
    tables = []
    for title, case_rows in cases.items():
        if not (ablations := compute_ablations(model, case_rows)):
            return []
        base_weight, base_mape, blend_mape = ablations.pop("base")
        table_rows = [
            ["Physics and random effects", f"{base_weight:.2f}", f"{base_mape:.3f}", ""],
            *(
                [MEMBER_LABELS[name], f"{weight:.2f}", f"{alone:.3f}", f"{without:.3f}"]
                for name, (weight, alone, without) in ablations.items()
            ),
        ]
        headers = ("Member", "Weight", "MAPE alone, %", "MAPE without it, %")
        note = f"The whole blend has a MAPE of {blend_mape:.3f} %."
        tables.append(ReportTable(title, headers, table_rows, note))
    text = (
        "The prediction is a weighted mean of the physics with random effects and of four members "
        "that build on it. The weights were selected on rolling-origin folds of the train rows, "
        "and the errors are those on the test rows. A member adds nothing on your data if the "
        "error without it is that of the whole blend."
    )
    return [Section("What makes the prediction", text, tables)]


def _compute_estimates(model: FuelModel, rows: RecordBatch) -> Estimates:
    result = score_as_requests(model, REQUEST, rows)
    columns_kg = map(result.get_numeric_column, ("fuel_kg", "lower_kg", "upper_kg"))
    return Estimates(FUEL, rows["fuel_kg"], *columns_kg)


def _build_groupings(model: FuelModel, rows: RecordBatch) -> list[Grouping]:
    distance_km = model.encoder.fill_distances(rows)["distance_km"]
    pairs = zip(rows["origin"].tolist(), rows["destination"].tolist(), strict=True)
    routes = build_object_array(start and end and f"{start} to {end}" for start, end in pairs)
    return [
        group_by_name("aircraft type", rows["aircraft_type"]),
        group_by_name("route", routes),
        group_by_name("airline", rows["airline"]),
        group_by_band("distance", distance_km, (500, 1000, 2000, 4000), "km"),
    ]


def _build_accuracy_section(scores: Scores) -> Section:
    untimed = {name: scores[key] for name, key in UNTIMED_KEYS.items() if key in scores}
    scores = {key: scores[key] for key in scores if key not in UNTIMED_KEYS.values()}
    cases, mape, condition = {"On the later flights": scores}, SCORE_FORMATS[MAPE], ""
    if untimed:
        cases = {"With the flight time": scores, "Before the flight, with no flight time": untimed}
        condition = ", with the flight time"
    parts: list[ReportTable | Chart] = [
        *(score_tables.build_score_chart(title, cases[title], MAPE, mape) for title in cases),
        *(score_tables.build_score_table(title, cases[title], SCORE_FORMATS) for title in cases),
    ]
    text = (
        "The model and the baselines predicted the same later flights. The physics is the default "
        "model: missions computed with OpenAP's aircraft data. The group mean is the earlier "
        "flights' mean for the same type and a similar distance. Gradient boosting is a "
        "general-purpose learner, given the same columns."
    )
    headlines = [
        Headline(mape.show(scores[MODEL][MAPE]), f"typical error (MAPE){condition}"),
        *score_tables.compare_with_baselines(scores, MAPE),
        build_coverage_headline(scores[MODEL]["coverage"]),
    ]
    return Section("How accurate it is", text, parts, headlines)


def _build_physics_section(model: FuelModel) -> Section:
    text = (
        "Fuel comes from missions computed from gate to gate with OpenAP's aircraft and engine "
        "data (Sun, Hoekstra and Ellerbroek, 2020), with allowances for taxiing and for routes "
        "longer than the great circle. Most types' burn was scaled to flights or to another model. "
        "A type that OpenAP lacks uses a substitute type's missions. With no load given, a typical "
        "one is assumed.\n"
        "It knows nothing of your aircraft, your routes or your procedures, and its "
        "intervals were not calibrated on your flights. To test it, run “overflight evaluate "
        "fuel” on a file of flown flights. To correct it, run “overflight train fuel”."
    )
    headline = Headline(str(len(model.encoder.types)), "aircraft types known")
    parts = [_build_fuel_chart(model, title, *fleet) for title, fleet in PLOTTED_FLEETS.items()]
    return Section("What it rests on", text, parts, [headline])


def _build_fuel_chart(model: FuelModel, title: str, max_km: float, types: tuple[str, ...]) -> Chart:
    distances_km = np.linspace(200, max_km, 30)
    columns = {
        "aircraft_type": build_object_array(types).repeat(len(distances_km)),
        "distance_km": np.tile(distances_km, len(types)),
    }
    fuel_kg = model.predict(REQUEST.build_batch(columns)).columns["fuel_kg"]
    curves = dict(zip(types, np.split(fuel_kg, len(types)), strict=True))
    return charts.build_chart(
        title,
        charts.build_lines(distances_km, curves),
        charts.build_axis("Great-circle distance, km", rangemode="tozero", tickformat=","),
        charts.build_axis("Fuel, kg", rangemode="tozero", tickformat=","),
    )
