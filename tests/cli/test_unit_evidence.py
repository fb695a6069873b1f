"""A file's own evidence of its units and values, through the command line."""

import json
import re
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter

NOISE = "--set aircraft_type=B738 --set operation=departure"
FUEL = "--set aircraft_type=A320 --set origin=AMS --set destination=MAD"


@pytest.fixture
def predict(overflight):
    """Score `text`, and return the scored table or, with `status=1`, the command's output."""

    def run(task, text, options="", status=0):
        Path("input.csv").write_text(text, encoding="utf-8")
        constants = {"noise": NOISE, "fuel": FUEL}.get(task, "")
        result = overflight(f"predict {task} input.csv --out out.csv {constants} {options}", status)
        return result.output if status else pl.read_csv("out.csv")

    return run


def build_log(levels_db, step_min=10):
    start = datetime(2025, 3, 13, 10)
    return [(start + timedelta(minutes=step_min * i), level) for i, level in enumerate(levels_db)]


def format_log(log, header="time,level_db"):
    return "".join([f"{header}\n", *(f"{time},{level}\n" for time, level in log)])


@pytest.mark.parametrize(
    ("task", "text", "expected"),
    [
        ("noise", "Slant Range,Height (ft)\n3000,2000\n", "distance_m='Slant Range:ft'"),
        ("noise", "Slant Range,Height\n3000,2000 ft\n", "distance_m='Slant Range:ft'"),
        ("noise", "distance_m,Height\n3000,2000'\n3000,2000\n", "height_m=Height:ft"),
        ("noise", "Distance (km),Height\n0.9,0.6\n", "height_m=Height:km"),
        ("noise", "distance_m,height_m,Wind speed,Gust [kts]\n900,600,9,14\n", "Wind speed:kt"),
        ("fuel", "Payload,Block fuel (lb)\n15000,14000\n", "payload_kg=Payload:lb"),
        ("fuel", "Cruise altitude,x\nFL350,1\n9000,1\n", "Cruise altitude:ft"),
        ("fuel", "Cruise altitude,x\n9000,1\n9500,1\n10000,1\n24000,1\n26000,1\n", "altitude:ft"),
        ("fuel", "Flight time,x\n0215,1\n", "2 h 15 min or 215 min"),
        (
            "fuel",
            "Air time,x\n" + "".join(f"{n},1\n" for n in (*range(145, 160), *range(200, 215))),
            "Air time:hhmm",
        ),
        ("fuel", "Payload (tons),x\n15,1\n", "'tons' is not a unit of payload_kg"),
        ("fuel", "Payload (1000 lb),x\n30,1\n", "'1000 lb' is not a unit of payload_kg"),
        ("fuel", "payload_kg (thousands),x\n15,1\n", "'thousands' is not a unit of payload_kg"),
    ],
    ids=range(13),
)
def test_evidence_of_another_unit_stops_the_run_and_names_the_option(predict, task, text, expected):
    assert expected in predict(task, text, status=1)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Slant Range ('),Height (\u2032)\n3000,2000\n", ""),
        ("Slant Range',Height\n3000,2000'\n", ""),
        ("Slant Range,Height (ft)\n3000,2000\n", "--column distance_m='Slant Range:ft'"),
        ("Slant Range,Height (ft)\n914.4,2000\n", "--column distance_m='Slant Range:m'"),
        ("Slant Range (m),Height (ft)\n914.4,2000\n", ""),
        ("Slant Range,Height,Wind (kt),Gate F,Stage (nm)\n914.4,609.6,9,1,400\n", ""),
    ],
    ids=range(6),
)
def test_a_stated_unit_is_used_and_unrelated_units_are_ignored(predict, text, options):
    expected = predict("noise", "distance_m,height_m\n914.4,609.6\n")["level_db"].item()
    assert predict("noise", text, options)["level_db"].item() == expected


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Flight time,x\n0215,1\n", "--column flight_time_min='Flight time:hhmm'"),
        ("Flight time (HHMM),x\n215,1\n", ""),
        ("Flight time (min),x\n0135,1\n", ""),
        ("Flight time,x\n0135,1\n0165,1\n", ""),
        ("Flight time,Taxi (s),Distance,Leg (nm)\n135,600,1460,788\n", ""),
    ],
    ids=range(5),
)
def test_a_duration_is_read_in_its_proven_unit(predict, text, options):
    expected = predict("fuel", "flight_time_min,x\n135,1\n")["fuel_kg"][0]
    assert predict("fuel", text, options)["fuel_kg"][0] == pytest.approx(expected, rel=0.002)


def test_a_sentinel_value_is_not_evidence_of_another_unit(predict):
    rows = "".join(f"900,600,{speed}\n" for speed in (3, 4, 5, 99.9, 99.9))
    output = predict("noise", "distance_m,height_m,Wind speed\n" + rows, status=1)
    assert "2 rows could not be scored" in output


def test_rejected_values_are_shown_with_a_map_that_works(predict):
    text = "distance_m,height_m,Rain\n" + "900,600,no\n" * 3 + "900,600,light rain\n"
    suggestion = re.search(r"--map rain='.*'", predict("noise", text, status=1))[0]
    assert suggestion == "--map rain='light rain:VALUE'"
    assert predict("noise", text, suggestion.replace("VALUE", "yes"))["level_db"].count() == 4


@pytest.mark.parametrize("header", ["Start Time,Leq(Main)", ",LAeq (Slow)", "0,LAeq [dB]"])
def test_a_sound_level_meters_headers_are_read(predict, header):
    log = build_log([55, 57, 56] * 6)
    expected = predict("forecast", format_log(log), "--set monitor=NMT1")
    assert predict("forecast", format_log(log, header), "--set monitor=NMT1").equals(expected)


def test_a_level_with_another_frequency_weighting_is_rejected(predict):
    text = format_log(build_log([55] * 18), "time,Leq (C)")
    assert "is not a unit of level_db" in predict("forecast", text, "--set monitor=NMT1", 1)


def test_the_sheet_with_the_log_is_preferred_to_a_summary(overflight):
    with xlsxwriter.Workbook("meter.xlsx") as workbook:
        summary, profile = workbook.add_worksheet("Global"), workbook.add_worksheet("Profile")
        for index, row in enumerate([("LAeq", 55.2, "dB"), ("LAFmax", 71, "dB")]):
            summary.write_row(index, 0, row)
        profile.write_row(0, 0, ("", "Markers", "LAeq [dB]"))
        for index, (time, level) in enumerate(build_log([55, 57] * 10), 1):
            profile.write_row(index, 0, (str(time), "Pause", level))
    output = overflight("predict forecast meter.xlsx --set monitor=NMT1 --out out.csv").output
    assert "Read 20 readings" in output


def test_implausible_readings_are_gaps_in_a_forecast_request(predict):
    def predict_levels(last_levels_db):
        log = build_log([65, 67] * 8 + last_levels_db)
        return predict("forecast", format_log(log), "--set monitor=NMT1")

    actual = predict_levels([114, 114, 114])
    assert actual["level_db"].item() == predict_levels([0, 0, 0])["level_db"].item()
    assert "implausibly high" in actual["warnings"].item()


def test_evaluate_excludes_and_lists_implausible_readings(overflight):
    def evaluate_log(level_db):
        Path("log.csv").write_text(format_log(build_log([65, 67] * 8 + [level_db] + [66] * 8)))
        return json.loads(overflight("evaluate forecast log.csv --set monitor=NMT1 --json").stdout)

    actual = evaluate_log(140)
    assert actual["scores"] == evaluate_log("")["scores"]
    [outlier] = actual["outliers"]
    assert re.search(r"line 18: .* got 140", outlier)


@pytest.mark.parametrize(
    ("task", "text", "expected"),
    [
        ("noise", "Slant Range,Height,Unit\n3000,2000,ft\n", "height_m=Height:ft"),
        ("noise", "Slant Range,Height,Speed (kt)\n3000,2000,160\n", "height_m=Height:ft"),
        ("fuel", "Payload,Weight UOM\n15000,LBS\n", "payload_kg=Payload:lb"),
    ],
)
def test_a_column_of_units_or_a_speed_in_knots_is_evidence(predict, task, text, expected):
    assert expected in predict(task, text, status=1)


@pytest.mark.parametrize(
    "text",
    [
        "Slant Range,Height,Unit\n900,600,m\n",
        "Slant Range,Height,Business unit\n900,600,North\n",
        "Slant Range (m),Height,Speed (kt)\n900,600,\n",
        "Abstand [m],Höhe [m]\n900,600\n",
    ],
)
def test_metres_are_read_without_contrary_evidence(predict, text):
    expected = predict("noise", "distance_m,height_m\n900,600\n")["level_db"].to_list()
    assert predict("noise", text)["level_db"].to_list() == expected


def test_one_error_names_the_options_for_all_unread_levels(overflight):
    Path("events.csv").write_text("monitor,time,LAeq_SEL,LAeq_Lmax\nA,2025-03-13T10:00,80,70\n")
    command = "exposure events.csv --timezone UTC"
    options = re.findall(r"Add (--column \S+),", overflight(command, 1).output)
    assert options == ["--column sel_db=LAeq_SEL", "--column lamax_db=LAeq_Lmax"]
    assert "30.63" in overflight(f"{command} {' '.join(options)}").output


def test_a_column_with_several_units_is_rejected(predict):
    output = predict("fuel", "Payload,Payload unit\n15000,lb\n9000,kg\n", status=1)
    assert "several units for 'Payload': lb, kg" in output


def test_evaluate_lists_every_measurement_that_is_out_of_range(overflight):
    levels_db = [85] * 20 + [999] * 7
    lines = [f"{900 + index},600,{level_db}" for index, level_db in enumerate(levels_db)]
    Path("events.csv").write_text("\n".join(["distance_m,height_m,sel_db", *lines]))
    result = overflight(f"evaluate noise events.csv {NOISE} --json")
    outliers = json.loads(result.stdout)["outliers"]
    assert [int(re.search(r"line (\d+)", text)[1]) for text in outliers] == list(range(22, 29))
