"""Headless Chromium, from the system's packages."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextlib.contextmanager
def open_page(**options):
    """Its `requested` lists the addresses that it has asked for, and `errors` what its scripts have thrown."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Chromium is not installed. Run: sh scripts/install-system.sh tests"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=QUIET) as browser:
        page = browser.new_page(**{"viewport": {"width": 1500, "height": 1000}} | options)
        page.set_default_timeout(90_000)
        page.requested, page.errors = [], []
        page.on("request", lambda request: page.requested.append(request.url))
        page.on("pageerror", lambda error: page.errors.append(error))
        yield page


def log_in(page, url, user, password):
    page.goto(url)
    page.fill("input[name=username]", user)
    page.fill("input[name=password]", password)
    page.click("button[type=submit]")
    page.wait_for_selector("nav")


def cells(frame):
    """Each hour's state in the grid."""
    return dict(frame.eval_on_selector_all("#grid a", "all => all.map(a => [a.dataset.hour, a.dataset.state])"))


def series(frame, chart):
    """What a chart has drawn, by label."""
    return dict(frame.evaluate("id => Chart.getChart(id).data.datasets.map(each => [each.label, each.data])", chart))


def table(frame, name):
    read = "rows => rows.slice(1).map(row => [...row.cells].map(cell => cell.textContent))"
    return frame.eval_on_selector_all(f"#{name} tr", read)


def is_dark(frame):
    red = frame.evaluate("getComputedStyle(document.body).backgroundColor").removeprefix("rgb(").split(",")[0]
    return int(red) < 128
