"""Converts a SavedModel for LiteRT in a process of its own, so that a hang or a crash costs only speed."""

import contextlib
import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from model_registry.savedmodel.binding import Binding
from model_registry.savedmodel.tensors import Tensors

TIMEOUT_S = 300
UNSUPPORTED_EXIT_CODE = 3
COMMAND = [sys.executable, "-P", "-m", "model_registry.savedmodel.converter"]


class NotCompiled(Exception):
    """Why the compiled engine does not serve."""


@dataclass(frozen=True)
class Conversion:
    source: Path
    target: Path
    scratch: Path
    binding: Binding
    trial_rows: pa.RecordBatch
    base_row: Tensors
    """The converter runs `trial_rows` and this row's probes, so that a result which crashes never runs in a worker."""
    int8: bool


class Converter:
    """Its process may be started early, to import TensorFlow while the caller does."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(COMMAND, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        return self._process

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()

    def convert(self, conversion: Conversion) -> None:
        try:
            process = self.start()
            cause = process.communicate(pickle.dumps(conversion), TIMEOUT_S)[0].decode(errors="replace").strip()
        except subprocess.TimeoutExpired:
            raise NotCompiled(f"converting took over {TIMEOUT_S} s") from None
        finally:
            self.close()
        if process.returncode == UNSUPPORTED_EXIT_CODE:
            raise NotCompiled(cause)
        if process.returncode:
            raise NotCompiled(f"it does not convert ({cause or f'the converter ended with code {process.returncode}'})")
