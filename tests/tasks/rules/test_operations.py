from xml.etree import ElementTree

import numpy as np
import pyagrum as gum
import pytest

from overflight.formats.table import Table
from overflight.schema.validation import InputError
from overflight.tasks.rules import TASK
from overflight.tasks.rules.features import get_attribute_values
from overflight.tasks.training import train_task


def test_pages_contain_every_rule_once_in_order(model, run_operation):
    rules, cursor = [], "0"
    while cursor is not None:
        page = run_operation(model, "rules", sort="lift", limit=7, cursor=int(cursor)).body
        rules, cursor = rules + page["items"], page["next"]
    assert rules == run_operation(model, "rules", sort="lift", limit=10_000).body["items"]
    assert len(rules) == page["total"] > 14
    assert [rule["lift"] for rule in rules] == sorted((r["lift"] for r in rules), reverse=True)


def test_filters_are_combined_with_and(model, run_operation):
    all_rules = run_operation(model, "rules", limit=10_000).body["items"]
    filtered = run_operation(model, "rules", operation="arr", band="a", min_support=0.02).body[
        "items"
    ]
    assert filtered
    assert filtered == [
        rule
        for rule in all_rules
        if (rule["when"].get("operation"), rule["band"]) == ("arrival", "A")
        and rule["support"] >= 0.02
    ]
    assert run_operation(model, "rules", monitor="Elsewhere").warnings[0].code == "unseen_value"


def test_probabilities_equal_pyagrums_on_the_published_tables(
    training_result, predict_all, run_operation
):
    # Fewer types and no wind keep every table within one response.
    rows = training_result.rows.take(
        np.isin(training_result.rows["aircraft_type"], ["B738", "A20N", "A320"])
    )
    rows = rows.replace(wind_speed_mps=np.full(len(rows), np.nan))
    model = TASK.load_model(train_task(TASK, Table(rows), {"metric": "epnl"}).parameters)
    network = run_operation(model, "network", limit=20_000).body
    oracle = gum.BayesNet()
    for node in network["nodes"]:
        oracle.add(gum.LabelizedVariable(node["name"], "", node["states"]))
    for edge in network["edges"]:
        oracle.addArc(edge["from"], edge["to"])
    for name, table in network["tables"].items():
        for row in table["rows"]:
            oracle.cpt(name)[row["given"]] = list(row["probabilities"].values())
    assert oracle.existsArc("band", "airline")

    fields = {name: name for name in ("operation", "monitor", "aircraft_type", "airline")}
    fields |= {"distance": "distance_m", "temperature": "temperature_c"}
    states = {name: get_attribute_values(rows, name) for name in fields}
    for pattern in range(2 ** len(fields)):
        given = [name for bit, name in enumerate(fields) if pattern >> bit & 1]
        (response,) = predict_all(
            model, {fields[n]: rows[fields[n]].tolist()[pattern] for n in given}
        )
        evidence = {name: states[name][pattern] for name in given}
        expected = gum.getPosterior(oracle, target="band", evs=evidence).tolist()
        assert list(response["probabilities"].values()) == pytest.approx(expected, abs=1e-6)


def test_every_attribute_of_a_rule_has_an_edge_to_the_band(model, run_operation):
    named = {
        name
        for r in run_operation(model, "rules", limit=10_000).body["items"]
        for name in r["when"]
    }
    edges = run_operation(model, "network").body["edges"]
    assert named == {edge["from"] for edge in edges if edge["to"] == "band" and edge["rules"]}


def test_conditions_filter_the_table_rows(model, run_operation):
    result = run_operation(model, "network", monitor="NMT2", distance="near", limit=30)
    given = [row["given"] for row in result.body["tables"]["band"]["rows"]]
    assert len(given) == 30
    assert {row["monitor"] for row in given} == {"NMT2"}
    assert {row["distance"] for row in given} <= {"up to 1400 m", "up to 2000 m"}
    assert result.warnings[0].code == "truncated_tables"
    assert result.warnings[0].parameters["limit"] == 30


def test_svg_escapes_state_names(confounded, run_operation):
    svg = ElementTree.fromstring(run_operation(confounded, "network").documents["svg"]())
    assert "<b>&Close" in [text.text for text in svg.findall(".//{*}text")]


def test_ranking_adjusts_for_the_monitor(confounded, run_operation):
    quieter, louder = run_operation(confounded, "ranking", loud_band="D").body["items"].to_dicts()
    assert (quieter["aircraft_type"], louder["aircraft_type"]) == ("QQ1", "LL1")
    assert quieter["observed_loud_share"] > 3 * louder["observed_loud_share"]
    assert louder["expected_level_db"] - quieter["expected_level_db"] == pytest.approx(3, abs=0.6)


def test_ranking_can_be_restricted_to_one_monitor(confounded, run_operation):
    types = run_operation(confounded, "ranking", monitor="<b>&Close", loud_band="E").body["items"]
    assert types["loud_probability"].to_list() == pytest.approx([0.07, 0.5], abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"monitor": "Awy"}, "close matches: Away"), ({"metric": "lamax"}, "must be epnl or sel")],
)
def test_unknown_conditions_are_rejected(confounded, run_operation, options, message):
    with pytest.raises(InputError, match=message):
        run_operation(confounded, "ranking", **options)
