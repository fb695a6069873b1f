"""The first screen, and what every form does."""

import json
import shlex

import pytest

from tests.console.driver import FLIGHT


def test_the_first_screen_says_what_each_model_is_based_on_and_predicts_with_a_click(console, api):
    console.open_view("overview")
    for model in api.get("/v1/models").json()["items"]:
        card = console.page.get_by_role("region", name=model["task"])
        assert card.locator(".basis strong").inner_text().lower() == model["card"]["basis"]
        assert card.locator(".accuracy").count() == bool(model["card"]["scores"])
        console.press_button("Predict", card)
        assert card.locator(".answer .figure").first.is_visible()


def test_the_curl_of_a_form_gets_the_response_that_the_form_shows(console, api):
    console.open_view("overview")
    card = console.page.get_by_role("region", name="Noise")
    card.get_by_label("Distance").fill("1500")
    card.get_by_text("more fields").click()
    card.get_by_label("Airline").fill("O'Hare $(Air)")
    console.press_button("Predict", card)
    words = shlex.split(card.locator(".curl").text_content())
    sent = json.loads(words[words.index("-d") + 1])
    assert sent == FLIGHT | {"distance_m": 1500, "airline": "O'Hare $(Air)"}
    level_db = api.post(words[1], json=sent).json()["level_db"]
    shown_db = float(card.locator(".figure").first.inner_text().split()[0])
    assert shown_db == pytest.approx(level_db, abs=0.051)


def test_an_error_stands_beside_its_field_and_the_keyboard_alone_corrects_it(console):
    console.open_view("overview")
    card, keyboard = console.page.get_by_role("region", name="Fuel"), console.page.keyboard
    card.get_by_label("Destination").focus()
    keyboard.press("Tab")
    for typed, wrong in (("heavy", True), ("9000", False)):
        keyboard.press("ControlOrMeta+a")
        keyboard.type(typed)
        keyboard.press("Enter")
        console.wait_until_idle()
        field = card.locator(".field:has([name=payload_kg]:focus)")
        assert ("must be a number" in field.locator(".error").text_content()) == wrong
        assert card.locator(".answer").count() == (not wrong)
    console.expect_status(422)
