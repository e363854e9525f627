"""An hourly Airflow DAG, and one that catches it up, for each pipeline file in the folder HOURSCORE_PIPELINES."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from airflow.sdk import (
    DAG,
    Asset,
    CronDataIntervalTimetable,
    DeadlineAlert,
    DeltaTriggerTimetable,
    Param,
    SyncCallback,
    TriggerRule,
    task,
)
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from hourscore_airflow import metrics, names
from hourscore_airflow.alerts import alert_on_attempt, deadline_missed
from hourscore_airflow.catch_up import catch_up
from hourscore_airflow.deadline import EndOfScheduledHour
from hourscore_airflow.operator import HourscoreSubmitOperator
from hourscore_airflow.pipelines import pipeline_files
from hourscore_airflow.runs import attempt_of, is_news

from hourscore import hours, steps
from hourscore.pipeline import Pipeline, load_pipeline

START = datetime(2000, 1, 1, tzinfo=UTC)
NO_TIMEOUT = timedelta(days=365)


def hourly_dag(pipeline: Pipeline) -> DAG:
    budget = pipeline.schedule.budget
    scores = Asset(name=f"hourscore_{pipeline.name}", uri=f"hourscore://{pipeline.name}")

    with DAG(
        names.hourly_dag(pipeline.name),
        description=f"Scores each hour of {pipeline.name} within {budget}",
        schedule=CronDataIntervalTimetable("0 * * * *", timezone=pipeline.schedule.timezone.key),
        start_date=START,
        catchup=False,
        params={
            "hour": Param(None, type=["null", "string"], description="Such as 2027-01-04T10:00Z. Empty: the last one."),
            "model_version": Param(
                None, type=["null", "integer"], description="Empty: the hour's, or the serving one."
            ),
            "force": Param(False, type="boolean", description="Score the hour again even if it is unchanged."),
        },
        deadline=DeadlineAlert(EndOfScheduledHour(), budget, SyncCallback(deadline_missed)),
        # The steps stop at the run's deadline themselves. The timeout is for a task that hangs outside them.
        default_args={
            "retries": 2,
            "retry_delay": timedelta(seconds=10),
            "execution_timeout": budget + timedelta(minutes=1),
        },
        tags={names.TAG},
    ) as dag:

        @task.sensor(mode="reschedule", poke_interval=10, timeout=(budget + NO_TIMEOUT).total_seconds())
        def wait_for_input(**context: Any) -> bool:
            with attempt_of(pipeline, context) as attempt:
                return steps.input_is_ready(attempt)

        @task.short_circuit(ignore_downstream_trigger_rules=False)
        def look_for_version(**context: Any) -> bool:
            with attempt_of(pipeline, context) as attempt:
                return steps.look_for_version(attempt)

        vet = HourscoreSubmitOperator(task_id="vet", pipeline=pipeline, step=steps.vet)
        score = HourscoreSubmitOperator(
            task_id="score", pipeline=pipeline, step=steps.score, trigger_rule=TriggerRule.NONE_FAILED
        )

        @task(outlets=[scores])
        def publish(**context: Any) -> None:
            with attempt_of(pipeline, context) as attempt:
                steps.publish(attempt)
            if not is_news(attempt):
                raise AirflowSkipException("The hour is unchanged, so there is no asset event.")
            fields = {"output", "model_version", "rows_scored", "rows_rejected"}
            extra = {"hour": hours.label(attempt.hour), **attempt.record.model_dump(include=fields)}
            context["outlet_events"][scores].extra = extra

        # A teardown runs whatever happened before it and, unlike an all_done task, cannot turn a failed run green.
        @task(multiple_outputs=False)
        def record(**context: Any) -> dict[str, Any]:
            with attempt_of(pipeline, context, connect=False) as attempt:
                closed = steps.record(attempt)
            metrics.report_attempt(closed)
            alert_on_attempt(attempt, context)
            if not closed.landed:
                raise AirflowFailException(closed.error)
            return closed.model_dump(mode="json", exclude={"features"})

        recorded = record().as_teardown(on_failure_fail_dagrun=True)
        wait_for_input() >> look_for_version() >> vet >> score >> publish() >> recorded
    return dag


def catch_up_dag(pipeline: Pipeline) -> DAG:
    with DAG(
        names.catch_up_dag(pipeline.name),
        description=f"Triggers the hours of {pipeline.name} that need another run, and raises its alerts",
        schedule=DeltaTriggerTimetable(pipeline.catch_up.every),
        start_date=START,
        catchup=False,
        max_active_runs=1,
        # It does nothing while the hourly DAG is paused, so that one switch serves for both.
        is_paused_upon_creation=False,
        params={"rescore": Param(False, type="boolean", description="Score the revoked versions' hours again.")},
        tags={"hourscore-catch-up"},
    ) as dag:

        @task.sensor(
            mode="reschedule",
            poke_interval=10,
            timeout=NO_TIMEOUT.total_seconds(),
            execution_timeout=timedelta(minutes=10),
            retries=2,
            retry_delay=timedelta(seconds=10),
        )
        def trigger_due_hours(**context: Any) -> bool:
            return catch_up(pipeline, context)

        trigger_due_hours()
    return dag


def broken_dag(file: Path, error: Exception) -> DAG:
    """Fails every hour with the file's error. Raising here would take the other pipelines' DAGs down."""
    message, name = str(error), re.sub(r"[^\w.-]", "_", file.stem)
    with DAG(
        names.hourly_dag(name), description=message[:2000], schedule="@hourly", start_date=START, catchup=False
    ) as dag:
        dag.tags = {names.TAG, "broken"}

        @task
        def read_pipeline_file() -> None:
            raise AirflowFailException(message)

        read_pipeline_file()
    return dag


for pipeline_file in pipeline_files().values():
    try:
        loaded = load_pipeline(pipeline_file)
    except Exception as problem:
        broken_dag(pipeline_file, problem)
    else:
        hourly_dag(loaded)
        catch_up_dag(loaded)
