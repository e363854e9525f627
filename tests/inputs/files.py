from pathlib import Path

from hourscore.inputs import list_path
from spark_jobs.planning import plan_splits
from spark_jobs.reading import direct


def read_in_splits(file, columns, partitions=1, **settings):
    """As the workers would read it, between them."""
    hour = list_path(str(file), None, None).model_copy(update=settings)
    splits = plan_splits(hour.files, slots=1, model_s_per_byte=0, partitions=partitions).splits
    reads = [
        each for split in splits for piece in split.pieces for each in direct.read_piece(hour, piece, split, columns, 9)
    ]
    assert all(each.unreadable is None for each in reads)
    return direct.joined([each.batch for each in reads])


def write_texts(project, form, **files):
    """Hour 10 becomes these files."""
    project.configure(input={"format": form, "max_rejected": 0.5})
    Path(project.input(10), "part-0.parquet").unlink()
    for name, text in files.items():
        Path(project.input(10), f"{name}.{form}").write_text(text)
