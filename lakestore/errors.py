"""The errors that every layer above shares."""

import errno


class HourscoreError(Exception):
    """An expected failure. Its message is a sentence with the cause and the remedy, shown without a traceback."""


class UsageError(HourscoreError):
    """A command or a pipeline file that cannot work as written."""


class DamagedDocumentError(HourscoreError):
    """A stored JSON document is empty, truncated or invalid."""

    def __init__(self, location: str) -> None:
        super().__init__(f"{location} is damaged: it is empty, truncated or not the expected JSON.")
        self.location = location


def is_out_of_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def describe_error(error: BaseException) -> str:
    """Return the message for users. A full disk or quota gets its cause and remedy."""
    if isinstance(error, OSError) and is_out_of_space(error):
        location = f" while writing {error.filename}" if error.filename else ""
        return (
            f"The disk or quota is full{location} ({error.strerror}). Free space under output.path, state.path or "
            "TMPDIR, and run it again."
        )
    return str(error) if isinstance(error, HourscoreError) else f"{type(error).__name__}: {error}"[:1000]
