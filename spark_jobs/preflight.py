"""Checks that executors have the launcher's libraries, so that a gap is one clear error before any scoring."""

from importlib import metadata
from typing import TYPE_CHECKING

from lakestore import HourscoreError

if TYPE_CHECKING:
    from pyspark import SparkContext

_LIBRARIES = {
    "savedmodel": ("tensorflow", "ai-edge-litert"),
    "language": ("transformers", "tokenizers", "ctranslate2", "torch"),
}
REMEDY = "Install the same versions there, or ship them: run `hourscore pack` and set environment under [spark]."


def library_versions(kind: str) -> dict[str, str]:
    """Those installed here that a job on that kind of model runs on."""
    found = {}
    for name in ("hourscore", "pydantic", "pyarrow", "numpy", *_LIBRARIES[kind]):
        if distribution := next(iter(metadata.distributions(name=name)), None):
            found[name] = distribution.version
    return found


def check_executors(context: SparkContext, libraries: dict[str, str]) -> None:
    if not libraries:
        return

    # Nested, so that it is pickled by value and runs where hourscore is missing.
    def gaps(_: object) -> list[str]:
        import socket
        from importlib import metadata

        found = []
        for name, wanted in libraries.items():
            installed = next((each.version for each in metadata.distributions(name=name)), None)
            if installed != wanted:
                found.append(f"{socket.gethostname()} has {f'{name} {installed}' if installed else f'no {name}'}")
                found[-1] += f", and the job needs {wanted}"
        return found

    try:
        found = context.parallelize(range(context.defaultParallelism)).mapPartitions(gaps).collect()
    except Exception as error:
        if "Cannot run program" not in str(error) and "PYTHON_VERSION_MISMATCH" not in str(error):
            raise
        raise HourscoreError(f"The executors lack the job's Python, {context.pythonExec}. {REMEDY}") from error
    if found:
        raise HourscoreError(f"Executor {'; '.join(list(dict.fromkeys(found))[:5])}. {REMEDY}")
