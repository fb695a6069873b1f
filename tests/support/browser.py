"""Chromium, driven by Playwright, on a network that ends at the page's own server."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from playwright.sync_api import Page, sync_playwright

from tests.support.programs import require_program


@dataclass
class Tab:
    page: Page
    errors: list[str] = field(default_factory=list)  # uncaught, or written to the console
    external_requests: list[str] = field(
        default_factory=list
    )  # addresses asked for elsewhere, and blocked


@contextmanager
def launch_chromium():
    """The browser. Starting it is slow, so share it through a fixture. Only one can be open."""
    program = require_program(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as it:
        yield it


@contextmanager
def open_tab(browser, url, **options):
    """A fresh tab at this address. `options` are those of Playwright's `new_context`."""
    with browser.new_context(**options) as context:
        tab = Tab(context.new_page())

        def block_external_request(route):
            if urlsplit(route.request.url)[:2] == urlsplit(url)[:2]:
                route.continue_()
            else:
                tab.external_requests.append(route.request.url)
                route.abort()

        def record_error(message):
            if message.type == "error":
                tab.errors.append(message.text)

        context.route("**/*", block_external_request)
        context.on("console", record_error)
        context.on("weberror", lambda uncaught: tab.errors.append(str(uncaught.error)))
        tab.page.goto(url)
        yield tab
