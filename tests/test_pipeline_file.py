from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from hourscore import hours
from hourscore.pipeline import load_pipeline
from lakestore import UsageError
from spark_jobs.submission import build_submission

MINIMAL = """
[input]
path = "in/{hour:%Y-%m-%d}/{hour:%H}"
keep = ["id"]
[model]
path = "models"
[output]
path = "out/{hour:%Y-%m-%d}/{hour:%H}"
[state]
path = "state"
"""
BERLIN = ZoneInfo("Europe/Berlin")


def load(folder, text=MINIMAL, **encoding):
    folder.mkdir(exist_ok=True)
    (folder / "risk.toml").write_text(text, **encoding)
    return load_pipeline(folder / "risk.toml")


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def test_only_the_paths_and_keep_are_required_and_plain_paths_start_at_the_file(tmp_path):
    pipeline = load(tmp_path / "a {b} 100%")
    assert pipeline.name == "risk"
    assert pipeline.input_folder(utc(2027, 1, 4, 10)) == f"{tmp_path}/a {{b}} 100%/in/2027-01-04/10"
    assert pipeline.schedule.budget == timedelta(hours=1)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    assert load(tmp_path, MINIMAL, encoding="utf-8-sig", newline="\r\n") == load(tmp_path)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("60m", 3600), ("1h30m", 5400), ("45 Min", 2700), ("1.5 hours", 5400), ("1d", 86400)],
)
def test_durations(tmp_path, text, seconds):
    assert load(tmp_path, f'{MINIMAL}[schedule]\nbudget = "{text}"').schedule.budget.total_seconds() == seconds


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("keep =", "kep =", "Unknown key 'input.kep'. Nearest: 'keep'"),
        ("[state]", "[stat]", "Unknown key 'stat'. Nearest: 'state'"),
        ("[state]", "[generate]\nmax_tokens = 4\n[state]", "Nearest: 'max_new_tokens'"),
        ("[state]", "[schedule]\nbudget = 60\n[state]", "schedule.budget: 60 is not a duration"),
        ("[state]", '[schedule]\ntimezone = "Mars"\n[state]', "schedule.timezone"),
        ("[state]", '[spark.conf]\n"executor.memory" = "1g"\n[state]', "Spark would ignore"),
        ('"models"', '"models"\nprecision = "int8"', "needs max_error"),
        ('"models"', '"s3://models"', "model.path: a path must be plain"),
        ('"models"', '"hdfs://me:hunter2@prod/models"', "must not hold a user or password"),
        ('"models"', '"models', "not valid TOML"),
        ('["id"]', '["id", "Model_Version"]', "two columns called 'model_version'"),
        ("in/{hour:%Y-%m-%d}", "in/{date}", "input.path: its only placeholder is the hour"),
        ("out/{hour:%Y-%m-%d}", "out", "a folder of its own"),
        ('%d}/{hour:%H}"\n[state]', '%d}"\n[state]', "a folder of its own"),
        ('"out/', '"in/', "output.path and input.path overlap"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(UsageError, match=message) as raised:
        load(tmp_path, MINIMAL.replace(old, new))
    assert "hunter2" not in str(raised.value)


def test_spark_settings_may_be_unquoted_and_win_over_the_defaults(tmp_path):
    text = f'{MINIMAL}[spark]\nmaster = "local[3]"\n[spark.conf]\nspark.ui.enabled = true\nspark.task.cpus = 3'
    submission = build_submission(load(tmp_path, text).spark, "/spec", name="n", tag="t", kind="savedmodel")
    assert submission.master == "local[3,3]"
    assert (submission.conf["spark.ui.enabled"], submission.conf["spark.task.cpus"]) == ("true", "3")


@pytest.mark.parametrize(
    "text",
    ["2027-01-04T10:00Z", "2027-01-04t10:00:00z", "2027-01-04 11:00", "2027-01-04T11", " 2027-01-04T15:30+05:30 "],
)
def test_spellings_of_an_hour(text):
    assert hours.parse_hour(text, BERLIN) == utc(2027, 1, 4, 10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2027-01-04", "names a day"),
        ("01/04/2027 10:00", "is not an hour"),
        ("2027-01-04T10:30Z", "Did you mean 2027-01-04T10:00Z"),
        ("2027-03-28T02:00", "the clocks skip it"),
    ],
)
def test_what_is_not_an_hour(text, message):
    with pytest.raises(UsageError, match=message):
        hours.parse_hour(text, BERLIN)


def test_the_run_at_eleven_scores_ten_on_the_pipelines_clock():
    assert hours.last_complete_hour(utc(2027, 1, 4, 11), ZoneInfo("UTC")) == utc(2027, 1, 4, 10)
    assert hours.last_complete_hour(utc(2027, 1, 4, 11, 10), ZoneInfo("Asia/Kolkata")) == utc(2027, 1, 4, 9, 30)


def test_when_clocks_go_back_the_shared_folder_is_scored_after_the_second_hour(tmp_path):
    first, second = utc(2026, 10, 25, 0), utc(2026, 10, 25, 1)
    zoned = f'{MINIMAL}[schedule]\ntimezone = "Europe/Berlin"'
    pipeline = load(tmp_path, zoned)
    assert [pipeline.scoring_hour(hour) for hour in (first - hours.HOUR, first, second)] == [
        first - hours.HOUR,
        second,
        second,
    ]
    assert hours.last_complete_hour(utc(2026, 10, 25, 2, 5), BERLIN) == second
    assert load(tmp_path, zoned.replace("%H}", "%H%z}")).scoring_hour(first) == first
