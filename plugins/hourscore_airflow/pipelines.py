"""The pipeline files that Airflow serves."""

import os
from pathlib import Path

from hourscore.pipeline import Pipeline, load_pipeline
from hourscore_airflow import names
from lakestore import UsageError


def pipeline_files() -> dict[str, Path]:
    """By the id of the hourly DAG."""
    folder = os.environ.get("HOURSCORE_PIPELINES")
    if not folder or not Path(folder).is_dir():
        raise UsageError(f"Set HOURSCORE_PIPELINES to the folder that holds the pipeline files. It is {folder!r}.")
    return {names.hourly_dag(file.stem): file for file in sorted(Path(folder).glob("[!.]*.toml"))}


def pipeline_of(dag_id: str) -> Pipeline:
    if (file := pipeline_files().get(dag_id)) is None:
        raise UsageError(f"HOURSCORE_PIPELINES holds no pipeline file for the DAG {dag_id}.")
    return load_pipeline(file)
