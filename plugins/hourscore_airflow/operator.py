"""The Spark provider's operator, launching the submissions that a step builds."""

import threading
from collections.abc import Callable
from typing import Any

from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import Connection, Context
from airflow.sdk.exceptions import AirflowException

from hourscore.attempt import Attempt
from hourscore.launching import Application, Launch
from hourscore.pipeline import Pipeline
from hourscore_airflow.alerts import alert_on_attempt
from hourscore_airflow.runs import attempt_of


class _Hook(SparkSubmitHook):
    """Takes the master and the environment from the application. The provider has only connections for the first."""

    def __init__(self, application: Application, conn_id: str | None, conf: dict[str, str]) -> None:
        self._hourscore = application
        submission = application.submission
        super().__init__(conn_id=conn_id or "", conf=conf, name=submission.name, application_args=[submission.spec])

    def get_connection(self, conn_id: str) -> Any:  # type: ignore[override]
        return super().get_connection(conn_id) if conn_id else Connection(conn_id="", conn_type="spark", host="local")

    def _resolve_connection(self) -> dict[str, Any]:
        return super()._resolve_connection() | {"master": self._hourscore.submission.master}

    def submit(self, application: str = "", **kwargs: Any) -> str | None:
        return super().submit(application, env=self._hourscore.env, **kwargs)


class HourscoreSubmitOperator(SparkSubmitOperator):
    template_fields = ()  # What a pipeline file says is text, never Jinja.

    def __init__(self, *, pipeline: Pipeline, step: Callable[[Attempt, Launch], None], **kwargs: Any) -> None:
        # A retry resumes from the finished splits with a new application, so it never reconnects to the old one.
        super().__init__(durable=False, **kwargs)
        self._pipeline, self._step = pipeline, step
        self._running: Application | None = None

    def execute(self, context: Context) -> None:
        with attempt_of(self._pipeline, context) as attempt:
            # In a thread of its own, because the one that calls it also keeps the driver's heartbeat going.
            attempt.on_risk = threading.Thread(target=alert_on_attempt, args=(attempt, context), daemon=True).start
            self._step(attempt, lambda application: self._launch(application, context))

    def _launch(self, application: Application, context: Context) -> str:
        self._running = application
        self.application, self.conf = application.submission.script, dict(application.submission.conf)
        self._hook = None
        try:
            super().execute(context)
        except AirflowException as error:
            # Every non-zero exit is this one exception. The step reads the real outcome from its file.
            return str(error).partition("Error code is")[2]
        return ""

    def _get_hook(self) -> SparkSubmitHook:
        assert self._running and self.conf
        return _Hook(self._running, self._pipeline.spark.conn_id, self.conf)

    def on_kill(self) -> None:
        if self._running:
            self._running.stop()
