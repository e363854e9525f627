"""The plugin. Every task's process loads it, so the web server's libraries are imported on first use."""

from typing import Any

from airflow.sdk.plugins_manager import AirflowPlugin

from hourscore_airflow import names, pool
from hourscore_airflow.deadline import EndOfScheduledHour


class _Page:
    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from hourscore_airflow.routes import app

        await app(scope, receive, send)


class HourscorePlugin(AirflowPlugin):
    name = "hourscore"
    listeners = [pool]
    deadline_references = [EndOfScheduledHour]
    fastapi_apps = [{"name": "hourscore", "app": _Page(), "url_prefix": "/hourscore"}]
    external_views = [
        {
            "name": "Hours",
            "url_route": "hourscore",
            "destination": "dag",
            "href": "hourscore/?dag_id={DAG_ID}",
            "applies_to": {"tags.name": [names.TAG]},
        }
    ]
