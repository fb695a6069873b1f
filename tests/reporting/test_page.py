"""The page as a browser shows it."""

from dataclasses import replace

import pytest

from overflight.errors import Message
from overflight.schema.validation import RowError
from overflight.tasks.base import Evaluation
from overflight.tasks.registry import TASKS
from overflight.tasks.training import train_default_model
from overflight.tasks.training_report import render_training_report
from tests.support.browser import launch_chromium, open_tab


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as started:
        yield started


@pytest.fixture
def opened(browser, tmp_path):
    def open_report(name, trained, sources=()):
        path = tmp_path / "report.html"
        path.write_bytes(render_training_report(TASKS[name], trained, sources))
        return open_tab(browser, path.as_uri())

    return open_report


def render_body(name, trained):
    return render_training_report(TASKS[name], trained).decode().partition("<script>")[0]


@pytest.mark.parametrize("name", TASKS)
def test_every_chart_is_drawn_offline_and_names_stay_text(opened, trained, markup, name):
    with opened(name, trained(name), [markup]) as tab:
        page = tab.page
        assert page.locator(".chart .cartesianlayer").count() == page.locator(".chart").count() > 4
        assert any(markup in label for label in page.locator(".ytick text").all_text_contents())
        assert markup in page.inner_text("header")
        assert page.locator("main a[href], main svg a, main script").count() == 0
        assert "simulated" not in page.inner_text("body").lower()
        assert (tab.errors, tab.external_requests) == ([], [])


def test_a_simulation_says_so_wherever_the_page_is_scrolled_to(opened, trained):
    with opened("congestion", replace(trained("congestion"), basis="simulated")) as tab:
        tab.page.locator("details").scroll_into_view_if_needed()
        banner = tab.page.get_by_role("note")
        assert tab.page.evaluate("scrollY") > 1000
        assert banner.bounding_box()["y"] == 0
        assert "SIMULATED DATA" in banner.inner_text()
        assert tab.page.title().startswith("SIMULATED")


@pytest.mark.parametrize(("name", "source"), [("noise", "Doc 29"), ("fuel", "OpenAP")])
def test_a_physics_model_states_its_basis_and_claims_no_accuracy(name, source):
    text = render_body(name, train_default_model(TASKS[name]))
    assert "Physics only" in text
    assert source in text
    assert "How accurate" not in text
    assert "null" not in text  # every type on its curves got an answer


def test_rows_that_were_excluded_count_once_under_their_first_reason(trained):
    row_errors = [RowError(row, "flow", Message("required", "is required")) for row in range(3)]
    row_errors += [RowError(row, "density", Message("invalid", "must be <b>")) for row in (2, 7)]
    text = render_body("congestion", replace(trained("congestion"), excluded=row_errors))
    assert "Of 504 rows, 500 could be used" in text
    assert "<td>flow is required</td><td>3</td>" in text
    assert "<td>density must be &lt;b&gt;</td><td>1</td>" in text


def test_a_model_that_answered_no_later_row_is_called_untested(trained):
    whole = trained("noise")
    trial = replace(whole.validation, evaluation=Evaluation(0, {}))
    assert "Not tested" in render_body("noise", replace(whole, validation=trial))


@pytest.mark.parametrize("name", TASKS)
def test_the_page_stays_small_however_many_rows_there_are(trained, name):
    few = trained(name)
    later = few.validation.test_rows.take([*range(len(few.validation.test_rows))] * 300)
    later = later.replace(time=later["time"] + [row // 100 * 86_400 for row in range(len(later))])
    many = replace(few, rows=later, validation=replace(few.validation, test_rows=later))
    assert len(render_body(name, many)) < 150_000
