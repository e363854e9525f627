"""An hour's input: its files, and the way that they are read."""

import posixpath
import re
import typing
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from urllib.parse import unquote

import lakestore
from hourscore import hours, templates
from hourscore.folder_columns import folder_columns
from hourscore.input_settings import FORMAT_SPELLINGS, InputSettings
from hourscore.pipeline import Pipeline
from lakestore import HourscoreError, join
from lakestore.locations import REMOTE_SCHEMES
from spark_jobs.spec import Format, Input, InputFile, Located
from spark_jobs.table_formats import check_plain_directories, check_plain_entry

MAX_FILES = 1_000_000
HADOOP_CODECS = (".snappy", ".deflate", ".lz4")
"""Hadoop frames these in a way of its own."""


class NotReady(HourscoreError):
    def __init__(self, lacking: str) -> None:
        super().__init__(f"The input is not ready: {lacking}.")


def list_input(pipeline: Pipeline, hour: datetime, located: Located | None = None) -> Input:
    """List the hour's input. `located` is the metastore's answer, if the pipeline names a table."""
    template, settings, zone = pipeline.input, pipeline.input_at(hour), pipeline.schedule.timezone
    input_snapshot = list_source(settings, located)
    if template.path:
        templates.check_minute_siblings(template.path, hour, zone)
    if settings.sql:
        templates.check_unambiguous_timestamps(settings.sql, hour, zone)
    is_hourly = pipeline.is_one_off or templates.is_hourly(template.path or "/".join(template.partition.values()))
    return input_snapshot.model_copy(update={"timezone": pipeline.session_timezone, "is_hourly": is_hourly})


def list_source(settings: InputSettings, located: Located | None = None) -> Input:
    """List the files that `settings`, with the hour filled in, name."""
    if located:
        hour = _in_table(located)
    elif settings.path:
        hour = list_path(settings.path, settings.format, settings.ready_file)
    else:
        hour = Input(folder="", files=())
    # Spark's own CSV reader cannot detect a file's dialect, so the workers read CSV either way.
    prefers_spark = settings.reader == "spark" and hour.format != "csv"
    by_spark = settings.sql or prefers_spark or _keeps_times_of_orc(hour, settings.keep)
    chosen = {"reader": "spark"} if by_spark else {}
    known = () if settings.sql else settings.keep
    return hour.model_copy(update={"sql": settings.sql, "decimal": settings.decimal, "known_columns": known} | chosen)


def _keeps_times_of_orc(hour: Input, keep: Sequence[str]) -> bool:
    if hour.format != "orc" or not hour.files:
        return False
    from spark_jobs.reading.orc import needs_spark

    return needs_spark(join(hour.folder, hour.files[0].name), hour.files[0].size, keep)


def list_path(path: str, form: Format | None, marker: str | None) -> Input:
    """A folder, or one file. With no format, the files' names tell it."""
    entry = lakestore.stat(path)
    folder = lakestore.parent(path) if entry and not entry.is_dir else path
    check_plain_directories([folder])

    def check_marker() -> None:
        if marker and not lakestore.exists(join(folder, marker)):
            raise NotReady(f"{join(folder, marker)} is missing")

    # Before and after, so that a folder which is being rewritten does not pass for a small or empty hour.
    check_marker()
    if entry and not entry.is_dir:
        files = [InputFile(lakestore.basename(path), entry.size, entry.modified_ns)] if entry.size else []
    else:
        files = list_files(folder, marker)
    check_marker()
    if not marker and not files:
        raise NotReady(f"{path} has no files" if entry and entry.is_dir else f"{path} is missing or empty")
    if not marker and lakestore.exists(join(folder, "_temporary")):
        raise NotReady(f"a job is still writing {join(folder, '_temporary')}")
    form = form or _format_of(files[0].name)
    types, values = folder_columns({posixpath.dirname(file.name) for file in files}, as_text=form == "csv")
    hadoops = form == "jsonl" and any(file.name.lower().endswith(HADOOP_CODECS) for file in files)
    direct = not hadoops and None not in types.values()
    return Input(
        folder=folder,
        files=tuple(files),
        format=form,
        reader="splits" if direct else "spark",
        folder_types={name: kind or "string" for name, kind in types.items()},
        folder_values=values,
    )


def list_files(folder: str, marker: str | None = None) -> list[InputFile]:
    """As Spark would list them: subfolders included, hidden and empty files left out."""
    files = []

    def is_skipped(name: str) -> bool:
        if not is_hidden(name):
            return name == marker
        check_plain_entry(folder, join(folder, "**"), name)
        return True

    for entry in lakestore.walk(folder, skip=is_skipped):
        check_plain_entry(folder, folder, entry.name)
        # `hdfs dfs -put` copies a folder's marker before its data.
        if lakestore.is_being_copied(entry.name):
            raise NotReady(f"{join(folder, entry.name)} is still being copied")
        if entry.size and not entry.is_dir:
            files.append(InputFile(entry.name, entry.size, entry.modified_ns))
        if len(files) > MAX_FILES:
            raise HourscoreError(f"{folder} holds over {MAX_FILES:,} files, the limit for one hour. Compact them.")
    return files


def list_below(folder: str, subfolders: Sequence[str]) -> tuple[InputFile, ...]:
    """The files of those subfolders alone. The empty name is the folder itself."""
    found = {
        file._replace(name=posixpath.join(name, file.name))
        for name in subfolders
        for file in list_files(join(folder, name) if name else folder)
    }
    return tuple(sorted(found))


def iter_matching_partitions(directory: str, fixed_keys: Collection[str]) -> Iterator[str]:
    """Yield `directory`, and the partition directories that differ from it only in keys outside `fixed_keys`."""
    key, separator, _ = lakestore.basename(directory).partition("=")
    if not separator:
        yield directory
        return
    is_fixed = unquote(key).casefold() in map(str.casefold, fixed_keys)
    for parent in iter_matching_partitions(lakestore.parent(directory), fixed_keys):
        if is_fixed:
            yield join(parent, lakestore.basename(directory))
        else:
            entries = lakestore.list_dir(parent)
            yield from (
                join(parent, entry.name) for entry in entries if entry.is_dir and entry.name.startswith(f"{key}=")
            )


def newest_folder(template: str) -> str | None:
    """The last folder, by name, that fits the template."""
    if not hours.PLACEHOLDER.search(template):
        return template if lakestore.exists(template) else None
    fixed, name, rest = re.split(r"/([^/]*?\{hour:.*?\}[^/]*)", hours.split_placeholders(template), maxsplit=1)
    pattern = ".+".join(map(re.escape, hours.PLACEHOLDER.split(name)[::2]))
    entries = (entry for entry in reversed(lakestore.list_dir(fixed)) if re.fullmatch(pattern, entry.name))
    return next(
        filter(None, (newest_folder(join(fixed, entry.name) + rest) for entry in entries if entry.is_dir or not rest)),
        None,
    )


def _in_table(located: Located) -> Input:
    table, partitions = located.table, located.partitions
    if not partitions:
        raise NotReady(f"{table.name} has no partition {'/'.join(map('='.join, table.partition.items()))}")
    check_plain_directories(partition.folder for partition in partitions)
    folder = partitions[0].folder
    while (
        not all(lakestore.contains(folder, each.folder) for each in partitions) and lakestore.parent(folder) != folder
    ):
        folder = lakestore.parent(folder)
    listable = lakestore.split(folder)[0] in ("file", *REMOTE_SCHEMES)
    if not listable or not all(lakestore.contains(folder, each.folder) for each in partitions):
        return Input(folder="", files=(), reader="spark", table=table)
    values = {each.folder.removeprefix(folder).strip("/"): each.values for each in partitions}
    if gone := next((each.folder for each in partitions if not lakestore.exists(each.folder)), None):
        raise NotReady(f"{table.name} names {gone}, which is missing")
    files = list_below(folder, list(values))
    plain = all(each.is_parquet for each in partitions) and all(
        posixpath.dirname(file.name) in values for file in files
    )
    return Input(
        folder=folder,
        files=files,
        reader="splits" if plain and None not in located.types.values() else "spark",
        folder_types={name: kind or "string" for name, kind in located.types.items()},
        folder_values=values,
        table=table,
    )


def _format_of(name: str) -> Format:
    spellings = (FORMAT_SPELLINGS.get(part, part) for part in lakestore.basename(name).lower().split(".")[:0:-1])
    return typing.cast(Format, next((each for each in spellings if each in typing.get_args(Format)), "parquet"))


def is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)
