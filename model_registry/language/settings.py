"""The pipeline file's `[generate]` section."""

from string import Formatter
from typing import Annotated, Literal

from pydantic import Field, field_validator

from lakestore.documents import Value


class GenerateSettings(Value):
    prompt: str | None = None
    """A template over columns, such as "Question: {question}". A version's own `prompt.txt` wins over it."""
    chat: bool | None = None
    """Whether to apply the checkpoint's chat template. Unless set, it is applied where there is one."""
    max_new_tokens: int = Field(default=64, ge=1)
    stop: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    """An answer ends before the first of these strings, which may contain special tokens."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """ "auto" is the GPU that Spark assigned to the task, and the CPU if it assigned none."""

    @field_validator("prompt")
    @classmethod
    def _is_a_template(cls, prompt: str | None) -> str | None:
        if prompt is not None:
            parse_template(prompt)
        return prompt

    @field_validator("stop", mode="before")
    @classmethod
    def _one_string_is_a_list(cls, stop: object) -> object:
        return (stop,) if isinstance(stop, str) else stop


def parse_template(template: str) -> tuple[list[str], list[str]]:
    """The template's fixed texts, and the columns that go between them: there is one more text than columns."""
    advice = "Write a column as {name}, and a brace of the prompt's own as {{ or }}."
    try:
        parts = list(Formatter().parse(template))
    except ValueError as error:
        raise ValueError(f"the prompt has an unmatched brace. {advice}") from error
    texts, columns = [""], []
    for text, column, spec, conversion in parts:
        texts[-1] += text
        if column is None:
            continue
        if not column or spec or conversion:
            raise ValueError(f"the prompt has a field that is not a plain column name. {advice}")
        columns.append(column)
        texts.append("")
    if not columns:
        raise ValueError(f"the prompt names no column, so every row would get the same answer. {advice}")
    return texts, columns
