"""The page's routes. Airflow mounts a plugin's app with no authentication, so each route asks for its own."""

from typing import Annotated

from airflow.api_fastapi.core_api.security import GetUserDep, get_user, requires_access_dag
from fastapi import Depends, FastAPI, Query, Request
from fastapi.responses import HTMLResponse, PlainTextResponse, Response

from hourscore.operations.page import DAYS, SPANS, render_page
from hourscore_airflow import names
from hourscore_airflow.pipelines import pipeline_files, pipeline_of
from lakestore import HourscoreError

Days = Annotated[int, Query(ge=1, le=max(SPANS))]

app = FastAPI(openapi_url=None, dependencies=[Depends(get_user)])


@app.get("/")
def by_dag(
    request: Request, user: GetUserDep, dag_id: Annotated[str, Query(min_length=1)], days: Days = DAYS
) -> Response:
    """The tab knows only its DAG's id."""
    requires_access_dag("GET", param_dag_id=dag_id)(request, user)
    try:
        if dag_id not in pipeline_files():
            return PlainTextResponse("There is no such pipeline.", 404)
        page = render_page(pipeline_of(dag_id), days, airflow_url="..", served=True)
    except (HourscoreError, OSError) as error:
        return PlainTextResponse(f"The page cannot be shown: {error}", 503, {"X-Content-Type-Options": "nosniff"})
    return HTMLResponse(page, headers={"Cache-Control": "no-store"})


@app.get("/{pipeline}")
def by_pipeline(request: Request, user: GetUserDep, pipeline: str, days: Days = DAYS) -> Response:
    return by_dag(request, user, names.hourly_dag(pipeline), days)
