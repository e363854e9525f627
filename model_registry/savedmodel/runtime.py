"""TensorFlow, imported quickly and quietly, and its errors as sentences."""

import contextlib
import errno
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from model_registry.model import Refused

__all__ = ["loader_impl", "op_def_registry", "refusing_damage", "summarize", "tf"]

_ONLY_FOR_TRAINING = ("keras.src.optimizers", "tf_keras.src.optimizers", "scipy.sparse", "pandas")
"""TensorFlow imports these if it can, which is over half of its own import's time."""
_SYSTEM_ERROR_CODES = (errno.EIO, errno.EACCES, errno.ESTALE, errno.ENOMEM, errno.ENOSPC, errno.EMFILE)
"""TensorFlow reports a failed system call only in the text of its own errors."""


@contextlib.contextmanager
def _hiding(modules: tuple[str, ...]) -> Iterator[None]:
    hidden = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
with _hiding(_ONLY_FOR_TRAINING):
    import tensorflow as tf
    from tensorflow.python.framework import op_def_registry
    from tensorflow.python.saved_model import loader_impl


def summarize(error: BaseException) -> str:
    """The line of a TensorFlow error that says what happened, without the graph's stack trace."""
    while isinstance(cause := error.__cause__ or error.__context__, tf.errors.OpError):
        error = cause
    text = getattr(error, "message", None) or str(error)
    text = re.split(r"\s*(?:\[\[|Original stack trace)", re.sub(r"\{\{function_node \S+\}\}", "", text))[0]
    lines = [line.strip() for line in text.splitlines() if line.strip()] or [type(error).__name__]
    return lines[-1 if "Graph execution error" in text else 0][:300]


@contextlib.contextmanager
def refusing_damage(folder: Path) -> Iterator[None]:
    """Raise `Refused` for an error in the version's files, and `MemoryError` or `OSError` for one of this machine."""
    try:
        yield
    except Refused, MemoryError:
        raise
    except tf.errors.ResourceExhaustedError as error:
        raise MemoryError(summarize(error)) from error
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT):
            raise
        cause = summarize(error).replace(f"{folder}/", "")
        for code in _SYSTEM_ERROR_CODES:
            if os.strerror(code) in cause:
                raise OSError(code, cause) from error
        raise Refused(f"It does not load, so its files may be cut short or missing: {cause}") from error
