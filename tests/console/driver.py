"""The console as a user works it, and what its tests send."""

MARKUP = "<b>x</b><script>alert(1)</script>"
FLIGHT = {"aircraft_type": "B738", "operation": "departure", "distance_m": 900, "height_m": 600}


class Console:
    """A tab on the console, whose actions wait until the page has finished what they began."""

    def __init__(self, tab):
        self.tab, self.page = tab, tab.page

    def wait_until_idle(self):
        self.page.wait_for_selector("[aria-busy=true]", state="detached", timeout=120_000)

    def open_view(self, view):
        self.page.evaluate(
            """(hash) => new Promise((done) => {
                addEventListener("hashchange", () => done(), { once: true });
                if (location.hash === hash) done();
                location.hash = hash;
            })""",
            f"#/{view}",
        )
        self.wait_until_idle()

    def press_button(self, name, within=None):
        (within or self.page).get_by_role("button", name=name).click()
        self.wait_until_idle()

    def upload(self, selector, text, name="mine.csv"):
        file = {"name": name, "mimeType": "text/csv", "buffer": text.encode()}
        self.page.locator(selector).set_input_files(file)
        self.wait_until_idle()

    def download(self, name):
        with self.page.expect_download() as started:
            self.press_button(name)
        return started.value.path().read_text()

    def get_text(self, selector="main"):
        return self.page.locator(selector).first.inner_text()

    def get_rows(self, label):
        """The cells of a table."""
        rows = self.page.get_by_role("region", name=label, exact=True).locator("tbody tr")
        return rows.evaluate_all("rows => rows.map(r => [...r.cells].map(c => c.textContent))")

    def get_traces(self, chart=0):
        return self.page.locator(".chart").nth(chart).evaluate("chart => chart.data")

    def get_trace(self, name):
        """The first chart's trace of this name."""
        return next(trace for trace in self.get_traces() if trace.get("name") == name)

    def expect_status(self, status):
        """Chromium logs each failed request. This removes those with the expected `status`."""
        others = [text for text in self.tab.errors if f"status of {status}" not in text]
        assert others != self.tab.errors
        self.tab.errors[:] = others

    def assert_no_errors(self):
        """No error was logged, and nothing was asked of another host."""
        problems = [*self.tab.errors, *self.tab.external_requests]
        self.tab.errors.clear()
        self.tab.external_requests.clear()
        assert not problems
