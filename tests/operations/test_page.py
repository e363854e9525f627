"""`hourscore report`, read in a browser. The same page inside Airflow is tested in tests/test_airflow.py."""

from datetime import timedelta

from hourscore import hours
from model_registry.profile import Summary
from model_registry.verdicts import Verdict, Version, record_verdict
from tests.operations import browser
from tests.operations.records import record, store

MARKUP = "</script><img src=x onerror=alert(1)><b>{{ 7 * 7 }} & 'co'"


def test_the_report_shows_each_hour_keeps_users_text_as_text_and_needs_nothing_else(plain, tmp_path):
    last = hours.last_complete_hour(hours.now(), hours.UTC)
    hour = [last - timedelta(hours=n) for n in range(7, 0, -1)]
    measured = {"rows_in": 1000, "rows_scored": 990, "rows_rejected": 10, "job_s": 50, "reasons": {MARKUP: 10}}
    scores = {MARKUP: Summary(deciles=tuple(range(11)))}
    store(
        plain,
        record(hour[0], **measured),
        record(hour[1], "missed"),
        record(hour[1], trigger="catch_up", started=hour[4], **measured),
        record(hour[2], "failed", error=MARKUP),
        record(hour[4], version=2, scores=scores, drift={MARKUP: 1.5}, **measured),
        record(hour[4], "unchanged", "manual", hour[6], version=2),
        record(hour[5], "missed", steps={"wait": 3600}, error="No input."),
        record(hour[6], "missed", error="Too slow."),
    )
    refusal = {"version": Version(number=3, checksum="c"), "recipe": "r", "vetted_at": last, "reason": MARKUP}
    record_verdict(plain.pipeline.state.path, Verdict(verdict="refused", **refusal))
    (plain.folder / "models" / "4").mkdir(parents=True)
    report = tmp_path / "page.html"
    assert plain.cli("report", "--output", report)[0] == 0

    with browser.open_page(color_scheme="dark") as page:
        page.goto(report.as_uri())
        states = browser.cells(page)
        expected = ["on time", "late", "failed", "missing", "on time", "missing", "failed"]
        assert [states[hours.label(each)] for each in hour] == expected
        assert page.inner_text("#headroom strong") == "71,800 rows"
        assert browser.series(page, "runtime")["other"][:5] == [8, 8, 8, None, 8]
        assert browser.series(page, "rows")["rejected"][:5] == [10, 10, None, None, 10]
        assert browser.series(page, "scores")["10-90%"][4] == [1, 9]
        assert browser.series(page, "drift")[MARKUP][4] == 1.5
        assert browser.table(page, "reasons") == [["30", MARKUP]]
        assert browser.table(page, "attention")[-1][1:] == ["failed", "1", MARKUP]
        versions = [(row[0], row[1], row[5]) for row in browser.table(page, "versions")]
        assert versions == [("4", "unvetted", ""), ("3", "refused", MARKUP)]
        assert (page.inner_text("#score"), page.locator("img, b").count()) == (MARKUP, 0)
        assert browser.is_dark(page)

        (plain.folder / "state").rename(tmp_path / "elsewhere")
        assert plain.cli("report", "--output", report)[0] == 0
        page.reload()
        assert "No hour has been run yet." in page.inner_text("body")
        assert (set(page.requested), page.errors) == ({report.as_uri()}, [])
