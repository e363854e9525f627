"""Separates an executor's failures, which are inconclusive, from a version's, which refuse it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from lakestore import HourscoreError
from model_registry.model import Inconclusive, Refused

# torch, safetensors, tokenizers and CTranslate2 report these conditions only in the text of a generic error.
_OUT_OF_MEMORY = re.compile(r"allocate memory|out of memory|bad_alloc|allocation|can't start new thread", re.IGNORECASE)
_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded|File too large")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def raise_if_resource_error(error: BaseException, action: str) -> None:
    """Raise `Inconclusive` if `error`, or an error that caused it, is a lack of memory or of disk space."""
    cause: BaseException | None = error
    while cause is not None:
        if is_out_of_memory(cause):
            message = f"Out of memory while {action} ({_summarize_error(cause)}). Give the process more memory."
            raise Inconclusive(message) from error
        if _DISK_FULL.search(str(cause)):
            message = f"The disk is full while {action} ({_summarize_error(cause)}). Free space there, or set TMPDIR."
            raise Inconclusive(message) from error
        cause = cause.__cause__ or cause.__context__


@contextmanager
def translate_resource_errors(action: str) -> Iterator[None]:
    """Raise `Inconclusive` for a lack of memory or disk space, and for a failed system call."""
    try:
        yield
    except HourscoreError:
        raise
    except Exception as error:
        raise_if_resource_error(error, action)
        if isinstance(error, OSError) and error.errno and not isinstance(error, FileNotFoundError):
            raise Inconclusive(f"A system call failed while {action}: {_summarize_error(error)}.") from error
        raise


@contextmanager
def translate_load_errors(part: str) -> Iterator[None]:
    """Raise `Refused` for a damaged `part` of the version, for which the loaders raise errors of many types."""
    try:
        with translate_resource_errors(f"loading the version's {part}"):
            yield
    except HourscoreError:
        raise
    except ImportError as error:
        raise Inconclusive(f"This executor could not load the version's {part}: {_summarize_error(error)}") from error
    except Exception as error:
        cause = _summarize_error(error)
        raise Refused(f"The version's {part} cannot be loaded ({cause}). Fix it and publish again.") from error


def _summarize_error(error: BaseException) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__
