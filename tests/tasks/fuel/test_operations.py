import numpy as np
import polars as pl
import pytest

from overflight.formats.json_codec import read_records, validate_options
from overflight.formats.table import Table
from overflight.schema.validation import InputError
from overflight.tasks.base import OperationContext
from overflight.tasks.fuel.operations.excess import EXCESS
from overflight.tasks.fuel.operations.flight_estimates import FLIGHTS
from overflight.tasks.fuel.operations.totals import TOTALS

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
FLIGHT = {"aircraft_type": "A320", "origin": "AMS", "destination": "MAD"}


def run_operation(operation, model, flights):
    listed = isinstance(flights, list)
    table = Table(*read_records(flights, FLIGHTS.schema)) if listed else Table(flights)
    return operation.run(
        OperationContext({"flights": table}, validate_options({}, operation.options), lambda: model)
    )


def compute_totals(model, rows, is_hidden):
    gapped = rows.replace(fuel_kg=np.where(is_hidden, np.nan, rows["fuel_kg"]))
    return run_operation(TOTALS, model, gapped).body["totals"]


@pytest.mark.parametrize("fixture_name", ["default_model", "trained_model"])
def test_a_hidden_fifth_is_filled_in_within_one_percent(request, test_rows, fixture_name):
    is_hidden = np.arange(len(test_rows)) % 5 == 0
    totals = compute_totals(request.getfixturevalue(fixture_name), test_rows, is_hidden)
    complete = totals.row(0, named=True)
    assert complete["measured_kg"] == test_rows["fuel_kg"][~is_hidden].sum()
    assert complete["estimated_kg"] == pytest.approx(
        test_rows["fuel_kg"][is_hidden].sum(), rel=0.01
    )
    assert complete["co2_kg"] == pytest.approx(3.16 * complete["fuel_kg"])
    sums = totals.group_by("by").agg(pl.sum("fuel_kg"))
    assert sums["fuel_kg"].to_list() == pytest.approx([complete["fuel_kg"]] * 4)


def test_the_true_total_is_inside_its_interval_nine_times_in_ten(trained_model, test_rows):
    rng, inside = np.random.default_rng(0), []
    for _ in range(30):
        complete = compute_totals(trained_model, test_rows, rng.random(len(test_rows)) < 0.2).row(
            0, named=True
        )
        inside.append(complete["lower_kg"] < test_rows["fuel_kg"].sum() < complete["upper_kg"])
    assert np.mean(inside) >= 0.8
    assert complete["upper_kg"] - complete["lower_kg"] < 0.02 * complete["estimated_kg"]


def test_shared_errors_do_not_cancel_in_a_total(default_model):
    one, many = (
        run_operation(TOTALS, default_model, [FLIGHT] * n).body["totals"] for n in (1, 10_000)
    )
    margin_of_one, margin = (t["upper_kg"][0] / t["fuel_kg"][0] - 1 for t in (one, many))
    assert 0.4 * margin_of_one < margin < margin_of_one


def test_a_whole_month_is_more_uncertain_than_as_many_scattered_flights(trained_model, sample_rows):
    last = np.arange(len(sample_rows)) >= 2250
    scattered = np.random.default_rng(0).permutation(last)
    block, spread = (
        compute_totals(trained_model, sample_rows, is_hidden) for is_hidden in (last, scattered)
    )
    assert (block["upper_kg"] - block["lower_kg"])[0] > 2 * (
        spread["upper_kg"] - spread["lower_kg"]
    )[0]


def test_every_flight_is_accounted_for(default_model):
    flights = [
        FLIGHT | {"fuel_kg": 5000, "time": "2025-03-31T23:30:00-03:00"},
        FLIGHT | {"origin": "EHAM", "fuel_kg": -4},
        FLIGHT | {"aircraft_type": "ZZZZ", "fuel_kg": 700},
        FLIGHT | {"aircraft_type": "ZZZZ"},
    ]
    result = run_operation(TOTALS, default_model, flights)
    totals = result.body["totals"]
    assert totals.select("^.*flights$", "measured_kg").row(0) == (4, 2, 1, 1, 5700)
    assert totals["group"].to_list() == ["all", "AMS-MAD", "A320", "ZZZZ", "2025-03", "unknown"]
    assert result.body["estimates"]["row"].to_list() == [1]
    assert (result.warnings[0].code, result.warnings[0].parameters) == (
        "incomplete_totals",
        {"count": 1},
    )


def test_a_list_with_no_gaps_has_no_uncertainty(default_model):
    totals = run_operation(TOTALS, default_model, [FLIGHT | {"fuel_kg": 5000}]).body["totals"]
    assert totals.select("lower_kg", "fuel_kg", "upper_kg").row(0) == (5000, 5000, 5000)


def test_flights_with_an_excess_come_first_and_few_others_are_flagged(trained_model, test_rows):
    has_excess = np.isin(np.arange(len(test_rows)), [3, 500])
    rows = test_rows.replace(fuel_kg=test_rows["fuel_kg"] * np.where(has_excess, 1.25, 1))
    flagged = run_operation(EXCESS, trained_model, rows).body["flights"]
    assert set(flagged["row"][:2]) == {3, 500}
    assert len(flagged) < 0.03 * len(test_rows)


def test_a_tail_with_an_excess_is_found_even_by_a_model_that_learnt_it(fit_model, sample_rows):
    rows = sample_rows.take(slice(0, None, 8))
    tail = sample_rows["tail"][sample_rows["aircraft_type"] == "A320"][0]
    rows = rows.replace(fuel_kg=rows["fuel_kg"] * np.where(rows["tail"] == tail, 1.12, 1))
    tails = run_operation(EXCESS, fit_model(rows), rows).body["tails"]
    worst = tails.row(0, named=True)
    assert (worst["tail"], worst["flagged"], worst["against"]) == (tail, True, "fleet")
    assert worst["excess_percent"] == pytest.approx(12, abs=4)
    assert tails["flagged"].sum() <= 2


def test_a_list_with_no_tails_and_no_excess_gives_empty_tables(default_model):
    body = run_operation(EXCESS, default_model, [FLIGHT | {"fuel_kg": 5000}]).body
    assert body["flights"].is_empty()
    assert body["tails"].is_empty()


@pytest.mark.parametrize("flights", [[], [FLIGHT]])
def test_excess_needs_measured_fuel(default_model, flights):
    with pytest.raises(InputError) as caught:
        run_operation(EXCESS, default_model, flights)
    assert caught.value.message.code == "no_measured_fuel"
