"""`hourscore init`: a pipeline file from a model's signature and a sample of the input."""

import math
import re
import tempfile
import textwrap
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import tomli_w

import lakestore
from hourscore import hours
from hourscore.checking import read_sample
from hourscore.inputs import is_hidden, list_path, newest_folder
from hourscore.once import located
from hourscore.ownership import check_owner
from hourscore.pipeline import parse_pipeline
from lakestore import HourscoreError, UsageError, join
from model_registry import sources
from model_registry.cache import local_copy
from model_registry.columns import find_columns, nearest
from model_registry.language.checkpoint import is_checkpoint
from model_registry.savedmodel.binding import Tensor
from model_registry.sealing import seal
from spark_jobs.settings import SparkSettings

_HOURLY = "dt={hour:%Y-%m-%d}/hour={hour:%H}"
_BETWEEN = r"([-_T ]|/(?:\w+=)?|)"
_MOMENT = re.compile(
    rf"(?<!\d)20\d\d{_BETWEEN}(?:0\d|1[0-2]){_BETWEEN}[0-3]\d{_BETWEEN}(?:[01]\d|2[0-3])(?=(?:[0-5]\d){{0,2}}(?!\d))"
)
_MINUTE = re.compile(r"(?:[-_:.]?|[-_/](?P<key>min[a-z]*=|mm?=)|/)(?P<number>[0-5]\d)(?:\d\d)?(?!\d)", re.IGNORECASE)
_IDENTIFIER = re.compile(r"(^|_)(id|key|label|target)$", re.IGNORECASE)
Settings = dict[str, dict[str, Any]]


def write_pipeline(file: Path, model: str, source: str, given: Settings) -> list[str]:
    """Returns what the user should check. The same notes head the file."""
    if file.exists():
        raise UsageError(f"{file} exists. Remove it, or name another file.")
    model, source, notes = located(model), located(source), []
    if (folder := newest_folder(source)) is None:
        raise UsageError(f"There is no input at {source}.")
    if not hours.PLACEHOLDER.search(source):
        _check_whole_hour(source)
    hour = list_path(folder, given.get("input", {}).get("format"), None)
    keep = given.get("input", {}).get("keep", [])
    sample = read_sample(hour.model_copy(update={"known_columns": tuple(keep)}), SparkSettings())
    if not sample.num_rows:
        raise HourscoreError(f"{folder} has no rows, so its columns are unknown.")
    template = source if hours.PLACEHOLDER.search(source) else _template(source)
    if not hours.PLACEHOLDER.search(template):
        notes.append("input.path names no hour, so every hour reads the same files. Put {hour:...} in it.")
    model_path, newest = _locate_model(model)
    if newest:
        own, read = _model_settings(newest, sample, given, keep, notes)
    else:
        own, read = {}, [name for name in sample.schema.names if not _IDENTIFIER.search(name)]
        notes.append(
            f"{model} holds no model yet. Add one with `hourscore model publish`. If its inputs are not named after "
            "columns, list their columns under [model.inputs]."
        )
    unread = [name for name in sample.schema.names if name.casefold() not in {each.casefold() for each in read}]
    marker = {} if lakestore.exists(join(hour.folder, "_SUCCESS")) else {"ready_file": False}
    if marker:
        notes.append("The input has no _SUCCESS, so a run starts at an hour's first file. A ready_file is safer.")
    settings: Settings = {
        "input": {"path": template, "keep": unread or read[:1], "format": hour.format, **marker},
        "model": {"path": model_path or f"{file.stem}/models", **own},
        "output": {"path": f"{file.stem}/scores/{_HOURLY}"},
        "state": {"path": f"{file.stem}/state"},
    }
    settings = {section: settings.get(section, {}) | given.get(section, {}) for section in settings | given}
    settings["model"] |= own
    comments = "".join(f"# {line}\n" for note in notes for line in textwrap.wrap(note, 116))
    text = f"{comments}\n{tomli_w.dumps(settings)}".lstrip()
    pipeline = parse_pipeline(text, file.absolute())
    find_columns(pipeline.input.keep, sample.schema.names, "--keep is wrong: the input")
    check_owner(pipeline)
    if model_path is None and "path" not in given.get("model", {}):
        number = pipeline.registry.publish(model)
        notes.append(f"{model} is now version {number} in {pipeline.model.path}. `model publish` adds later ones.")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")
    return notes


def _locate_model(location: str) -> tuple[str | None, str | None]:
    """Return the directory of numbered versions, and the model to inspect.

    The first is None for one exported model, and the second for a directory that is still empty or missing.
    """
    names = sources.Source.read(location).names
    if sources.is_model(names):
        return lakestore.parent(location) if lakestore.basename(location).isdecimal() else None, location
    newest = next(iter(sources.list_versions(location).values()), None)
    if newest is None and any(not name.startswith(".") for name in names):
        raise sources.NotAModelError(location)
    return location, newest


def _check_whole_hour(path: str) -> None:
    """Raise if `path` is one of several files or subdirectories of its hour, which every later hour would skip."""
    if not (moments := list(_MOMENT.finditer(path))):
        return
    hour_end = moments[-1].end()
    remainder, cause = path[hour_end:], None
    if (minute := _MINUTE.match(remainder)) and (minute["number"] != "00" or minute["key"]):
        cause = f"it selects minute {minute['number']}"
    selected = path
    while cause is None and len(parent := lakestore.parent(selected)) >= hour_end:
        own = PurePosixPath(selected)
        for entry in lakestore.list_dir(parent):
            is_same_kind = entry.is_dir or PurePosixPath(entry.name).suffix == own.suffix
            if is_same_kind and entry.name != own.name and not is_hidden(entry.name):
                cause = f"{join(parent, entry.name)} belongs to it too"
        selected = parent
    if cause:
        raise UsageError(
            f"--input {path} is only part of its hour: {cause}. Name the hour's directory, whose subdirectories are "
            "read too."
        )


def _template(path: str) -> str:
    """The path with its last date and hour as placeholders."""
    if not (moments := list(_MOMENT.finditer(path))):
        return path
    moment = moments[-1]
    spelt = f"%Y{moment[1]}%m{moment[2]}%d{moment[3]}%H"
    return path[: moment.start()] + re.sub(r"%[^/]*", r"{hour:\g<0>}", spelt) + path[moment.end() :]


def _model_settings(
    model: str, sample: pa.RecordBatch, given: Settings, keep: Sequence[str], notes: list[str]
) -> tuple[dict[str, Any], list[str]]:
    """What `[model]` needs besides its path, and the columns that the model reads."""
    source, options = sources.Source.read(model), given.get("model", {})
    if is_checkpoint(source.names):
        if "prompt.txt" not in source.names and "prompt" not in given.get("generate", {}):
            raise UsageError('A language model needs a prompt, such as --set "generate.prompt=Answer: {question}".')
        return {}, []
    from model_registry.savedmodel.describing import describe

    with tempfile.TemporaryDirectory() as state:
        folder = local_copy(state, seal(state, {file.name: join(model, file.name) for file in source.files}))
    described = describe(folder, options.get("signature", "serving_default"), options.get("tags"))
    mapping = dict(options.get("inputs", {}))
    columns = {name.casefold() for name in sample.schema.names}
    read: list[str] = []
    open_inputs = []
    for tensor in described.inputs:
        named = described.own_inputs.get(tensor.name) or mapping.get(tensor.name)
        if named or tensor.name.casefold() in columns:
            read += find_columns(named or [tensor.name], sample.schema.names, "The input").values()
        else:
            open_inputs.append(tensor)
    for tensor in open_inputs:
        taken = {name.casefold() for name in (*read, *keep)}
        free = [field for field in sample.schema if field.name.casefold() not in taken]
        mapping[tensor.name] = _guess(tensor, sample.select([field.name for field in free]), len(open_inputs) == 1)
        read += mapping[tensor.name]
        notes.append(
            f"The model does not say which columns make its input {tensor.name!r}, so this is a GUESS, in the input's "
            f"order: {', '.join(mapping[tensor.name])}. A wrong order gives wrong scores without an error. Check "
            "[model.inputs] against the training code."
        )
    return {"inputs": mapping} if mapping else {}, read


def _guess(tensor: Tensor, free: pa.RecordBatch, is_alone: bool) -> list[str]:
    """Only where one choice of columns fits."""
    size = abs(math.prod(tensor.shape or ()))
    arrays = [field.name for field in free.schema if pa.types.is_nested(field.type)]
    scalars = [name for name in free.schema.names if name not in arrays and _suits(free[name], tensor)]
    no_ids = [name for name in scalars if not _IDENTIFIER.search(name)]
    floats = [name for name in no_ids if pa.types.is_floating(free[name].type)]
    choices = [arrays] * (len(arrays) == 1 and tensor.shape != ()) + [no_ids] * (len(no_ids) == size)
    choices = choices or [floats] * (len(floats) == size)
    if len(choices) != 1 or not is_alone:
        raise UsageError(
            f"The model's input {tensor.name!r} takes {size} {tensor.dtype} value(s) a row, and it is not clear from "
            f"which columns.{nearest(tensor.name, free.schema.names)} Name them in order: --inputs {tensor.name}=A,B,C"
        )
    return choices[0]


def _suits(column: pa.Array, tensor: Tensor) -> bool:
    kind = column.type
    if kind == pa.string():
        numbers = [bool(re.fullmatch(r"[\d\s.,eE+-]+", text)) for text in column.drop_null().to_pylist()]
        return tensor.dtype == "string" or 2 * sum(numbers) > len(numbers)
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return tensor.dtype != "string" and any(test(kind) for test in tests)
