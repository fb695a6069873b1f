"""The history, one request's record, and its outcome."""

from tests.console.driver import FLIGHT, MARKUP


def test_a_request_is_found_in_the_history_and_its_outcome_counts(console, api):
    flight = {"aircraft_type": "A320", "distance_km": 1200, "airline": MARKUP}
    answer = api.post("/v1/fuel/predict", json=flight).json()
    api.post("/v1/noise/predict", json=FLIGHT)
    console.open_view("history")
    console.page.select_option("[name=task]", "fuel")
    console.press_button("Filter")
    assert {row[1] for row in console.get_rows("Requests")} == {"Fuel"}
    assert MARKUP in console.get_rows("Requests")[0][3]
    assert "1,200\xa0km" in console.get_rows("Requests")[0][3]
    assert console.get_rows("Requests")[0][4].split() == [f"{answer['fuel_kg'] + 0.01:,.0f}", "kg"]
    assert answer["id"] in console.download("Export as CSV")

    console.page.locator("tbody a").first.click()
    console.page.fill("[name=fuel_kg]", str(answer["fuel_kg"] / 1.25))
    assert console.page.locator("form input").count() == 1
    assert console.get_rows("The request") == [["A320", "1,200", MARKUP]]
    assert not console.page.locator(".sampled").count()
    console.press_button("Store the outcome")
    console.open_view("models/fuel")
    assert "25.0 %\nMean error" in console.get_text()


def test_the_record_of_an_example_says_that_it_is_made_up(console, api):
    sent = api.post("/v1/noise/predict", json=FLIGHT, headers={"X-Request-ID": "example-1"})
    console.open_view(f"history/{sent.json()['id']}")
    assert "made up" in console.get_text(".sampled")


def test_the_record_of_a_batch_lists_its_rows_and_takes_an_outcome_for_one(console, api):
    batch = api.post("/v1/noise/batch", json={"rows": [FLIGHT, FLIGHT]}).json()
    console.open_view(f"history/{batch['id']}")
    assert [row[:2] for row in console.get_rows("Rows")] == [["0", "B738"], ["1", "B738"]]
    console.page.fill("[name=row]", "1")
    console.page.fill("[name=sel_db]", "82")
    console.press_button("Store the outcome")
    assert console.get_rows("Outcomes") == [["1", "82"]]
    console.page.on("dialog", lambda dialog: dialog.accept())
    console.press_button("Delete the outcomes")
    assert api.get(f"/v1/history/{batch['id']}").json()["outcomes"] == []


def test_older_requests_replace_the_newer(console, api):
    page_size = 50
    ids = [api.post("/v1/noise/predict", json=FLIGHT).json()["id"] for _ in range(page_size + 1)]
    console.open_view("history")
    assert len(console.get_rows("Requests")) == page_size
    console.press_button("Older requests")
    assert console.page.locator("tbody a").first.get_attribute("href") == f"#/history/{ids[0]}"
