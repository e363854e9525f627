"""Whether a published hour's input has changed. It lists files, and starts no Spark."""

import posixpath
from datetime import datetime

from hourscore.inputs import NotReady, iter_matching_partitions, list_files, list_input
from hourscore.pipeline import Pipeline
from hourscore.publishing import Manifest, find_manifest
from lakestore import join
from spark_jobs.spec import InputFile


def has_new_input(pipeline: Pipeline, hour: datetime) -> bool:
    """Return whether the input is ready, with other files than those that were scored."""
    manifest = find_manifest(pipeline.output_folder(hour))
    if manifest is None or not manifest.input:
        return False
    try:
        if not pipeline.input.table:
            return list_input(pipeline, hour).files != manifest.input_files
        scored_files = {file._replace(name=join(manifest.input, file.name)) for file in manifest.input_files}
        return _list_partition_files(pipeline, manifest) != scored_files
    except NotReady:
        return False


def may_gain_partitions(pipeline: Pipeline, hour: datetime) -> bool:
    """Return whether the hour was selected by only some of its table's partition keys."""
    manifest = find_manifest(pipeline.output_folder(hour)) if pipeline.input.table else None
    return manifest is not None and manifest.has_partial_key


def _list_partition_files(pipeline: Pipeline, manifest: Manifest) -> set[InputFile]:
    """Return the files, by absolute name, of the scored partitions and of those that have appeared beside them."""
    scored = {posixpath.dirname(join(manifest.input, file.name)) for file in manifest.input_files} or {manifest.input}
    directories: set[str] = set()
    for directory in scored:
        if directory not in directories:
            directories.update(iter_matching_partitions(directory, pipeline.input.partition))
    return {
        file._replace(name=join(directory, file.name)) for directory in directories for file in list_files(directory)
    }
