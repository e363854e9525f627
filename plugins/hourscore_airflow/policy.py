"""The cluster policy that applies the priorities. A DAG file cannot: it gives all its runs one pool."""

from datetime import UTC, datetime
from typing import Any

from airflow.policies import hookimpl
from airflow.settings import task_instance_mutation_hook as all_mutation_hooks

from hourscore_airflow.names import HOURLY_DAG
from hourscore_airflow.priorities import TASKS, place

# Airflow clears this only if there is an airflow_local_settings.py. While it is set, new runs skip every policy.
all_mutation_hooks.is_noop = False  # type: ignore[attr-defined]


@hookimpl
def task_instance_mutation_hook(task_instance: Any) -> None:
    if task_instance.dag_id.startswith(HOURLY_DAG) and task_instance.task_id in TASKS and task_instance.run_id:
        pool, task_instance.priority_weight = place(task_instance.run_id, task_instance.task_id, datetime.now(UTC))
        task_instance.pool = pool or task_instance.pool
