"""The views of exposure, congestion, forecasts and rules."""

from tests.console.driver import MARKUP


def test_exposure_holds_a_users_monitors_to_a_limit_and_their_names_stay_text(console):
    console.open_view("exposure")
    lines = [f"{MARKUP},2025-03-03 {hour:02}:30,100" for hour in range(24)]
    console.upload("[name=events]", "\n".join(["monitor,time,sel_db", *lines]))
    console.press_button("Work it out")
    assert "is required" in console.get_text(".field:has([name=timezone]) .error")
    console.expect_status(422)

    console.page.fill("[name=timezone]", "Europe/Paris")
    for limit_db, verdict in (("55", "above"), ("80", "within")):
        console.page.fill("[name=lden_limit_db]", limit_db)
        console.press_button("Work it out")
        # 100 dB an hour is an LAeq of 64.4 dB, and the penalties add 6.4 dB.
        assert console.get_rows("Monitors")[0][:3] == [MARKUP, "70.8", verdict]
    assert "SIMULATED INPUT" not in console.get_text()
    assert console.page.locator(".ytick text").first.text_content().startswith("<b>x</b>")
    assert not console.page.locator("main b, main script").count()


def test_the_slider_moves_the_map_through_the_heat_maps_times(console):
    console.open_view("congestion")
    levels, alerts = console.get_traces(1)
    assert 0 < len(alerts["x"]) < len(levels["x"])
    assert console.get_rows("Alerts")
    slider = console.page.get_by_role("slider")
    for key, column in (("Home", 0), ("ArrowRight", 1), ("End", -1)):
        slider.press(key)
        assert levels["x"][column][11:16] in console.get_text("output")
        drawn = [len(trace["x"]) // 3 for trace in console.get_traces(0)[:5]]
        assert drawn == [[row[column] for row in levels["z"]].count(n) for n in range(5)]
    console.page.locator(".chart .nsewdrag").nth(1).click(force=True, position={"x": 5, "y": 5})
    console.page.locator("output", has_text=levels["x"][0][11:16]).wait_for()


def test_the_forecast_follows_the_readings_of_a_users_log(console):
    console.open_view("forecast")
    lines = [
        f"{MARKUP},2025-05-01 {step // 6:02}:{step % 6}0,{60 + step % 3}" for step in range(60)
    ]
    console.upload("input[type=file]", "\n".join(["station,time,LAeq", *lines]))
    assert console.get_trace("Readings")["y"] == [60, 61, 62] * 20
    assert console.get_trace("Forecast")["x"][0].startswith("2025-05-01T10:00")
    assert f"at {MARKUP}" in console.get_text()


def test_the_browsers_own_summer_time_does_not_reorder_a_logs_readings(browse, server):
    console = browse(f"{server.url}/#/forecast", timezone_id="Europe/Paris")
    console.page.locator(".chart").wait_for()
    # Clocks in Paris skip from 02:00 to 03:00 that night. This log's clock does not.
    times = [f"2025-03-30T{step // 6:02}:{step % 6}0:00" for step in range(60)]
    console.upload(
        "input[type=file]", "\n".join(["station,time,LAeq", *(f"A,{time},60" for time in times)])
    )
    assert console.get_trace("Readings")["x"] == times


def test_evidence_updates_the_network_as_a_prediction_would_and_rules_sort(console, api):
    console.open_view("rules")
    before = console.get_text(".node[aria-label=Distance]")
    evidence = {"operation": "arrival", "monitor": "NMT1"}
    for name, value in evidence.items():
        console.page.select_option(f"[name={name}]", value)
    console.wait_until_idle()
    shown = console.page.locator(".outcome li span:last-child").all_inner_texts()
    predicted = api.post("/v1/rules/predict", json=evidence).json()
    assert shown == [f"{100 * share:.0f}\xa0%" for share in predicted["probabilities"].values()]
    assert f"of which {predicted['events']} match" in console.get_text()
    assert console.get_text(".node[aria-label=Distance]") != before

    for falling in (True, False):
        console.press_button("Events")
        events = [int(row[-1].replace(",", "")) for row in console.get_rows("Rules")]
        assert len(set(events)) > 1
        assert events == sorted(events, reverse=falling)
