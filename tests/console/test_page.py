"""The page as a whole: its views, its key and its policy."""

from overflight.tasks.registry import TASKS
from tests.support.server import Server


def test_every_view_has_something_to_show_and_fits_a_phone(console, api):
    console.page.set_viewport_size({"width": 360, "height": 740})
    charted = ("noise", "exposure", "contours", "fuel", "congestion", "forecast")
    shown = {
        **dict.fromkeys(charted, ".chart .main-svg"),
        **dict.fromkeys(("rules", "files", "models", "history"), "tbody tr"),
        "overview": ".card",
    }
    links = console.page.locator("header nav a").all_inner_texts()
    assert {text.lower() for text in links} == shown.keys()
    for view, content in shown.items():
        console.open_view(view)
        assert console.page.locator(content).count(), view
        assert not console.page.locator(".error:visible").all_inner_texts(), view
        assert console.page.evaluate("document.documentElement.scrollWidth") <= 360, view

    latest = api.get("/v1/history?limit=1").json()["items"]
    for view in ("noise", "congestion"):
        console.open_view(view)
    assert api.get("/v1/history?limit=1").json()["items"] == latest, "a second look adds history"


def test_a_key_is_asked_for_and_one_that_may_only_predict_is_told_so(
    browse, server_directory, sqlite_url
):
    key = "the-planners-key"
    with Server(server_directory / "models", sqlite_url, OVERFLIGHT_PREDICT_KEYS=key) as server:
        console = browse(server.url)
        dialog = console.page.get_by_role("dialog")
        dialog.get_by_label("Key").fill("wrong")
        console.page.keyboard.press("Enter")
        dialog.get_by_text("does not know that key").wait_for()
        dialog.get_by_label("Key").fill(key)
        console.page.keyboard.press("Enter")
        console.wait_until_idle()
        assert console.page.locator(".card").count() == len(TASKS)
        curl = console.page.locator(".curl").first.text_content()
        assert "Bearer $OVERFLIGHT_KEY" in curl
        assert key not in curl
        for view in ("history", "models"):
            console.open_view(view)
            assert "need an admin key" in console.get_text(".notice")
        assert console.get_rows("Versions")
    console.expect_status(401)
    console.expect_status(403)


def test_the_policy_stops_inline_scripts_and_styles(console):
    console.page.evaluate(
        """() => {
            const add = (tag, textContent) =>
                document.body.append(Object.assign(document.createElement(tag), { textContent }));
            add("script", "document.title = 'ran'");
            add("style", "body { display: none }");
        }"""
    )
    assert console.page.title() != "ran"
    assert console.page.is_visible("main")
    assert ["Content Security Policy" in text for text in console.tab.errors] == [True, True]
    console.tab.errors.clear()


def test_the_page_and_its_files_need_no_key_and_are_revalidated(create_client):
    client = create_client(api_keys="a-key-that-is-long-enough")
    assert "unsafe" not in client.get("/").headers["content-security-policy"]
    module = client.get("/assets/console/main.js")
    assert module.headers["cache-control"] == "no-cache"
    again = client.get(module.url, headers={"If-None-Match": module.headers["etag"]})
    assert again.status_code == 304
    assert client.get("/v1/tables/noise/sample").status_code == 401


def test_the_api_page_works_with_no_network(browse, server):
    page = browse(f"{server.url}/docs").page
    route = page.locator("#operations-noise-predict_noise")
    route.click()
    route.get_by_role("button", name="Try it out").click()
    route.get_by_role("button", name="Execute").click()
    assert "level_db" in route.locator(".live-responses-table").inner_text()
