"""Rows to tokens, and tokens back to text. Needs neither torch nor transformers, so a worker starts quickly."""

import re
import uuid
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import AddedToken, Tokenizer

from lakestore.documents import Value
from model_registry.columns import select_columns
from model_registry.language.settings import GenerateSettings, parse_template
from model_registry.model import Misfit, Refused

Tokens = list[int]

# What transformers' `clean_up_tokenization_spaces` removes the spaces from, in its order.
_SPACED_PUNCTUATION = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")


class ChatTemplate(Value):
    source: str
    variables: dict[str, Any]
    """The tokenizer's special tokens by name, such as `bos_token`."""


class Conventions(Value):
    """What a checkpoint expects of its prompts, and how it ends its answers."""

    prompt: str | None
    """The version's own template."""
    chat: ChatTemplate | None
    markers: tuple[str, ...]
    """Tokens that steer the chat template without being flagged as special, such as Qwen3's <think>."""
    end_tokens: tuple[int, ...]
    stop_strings: tuple[str, ...] = ()
    """Those of the generation config."""
    context_tokens: int | None
    cleans_up_spaces: bool = False


class BadRow(Exception):
    """Its message is the reason for rejecting the row."""


class Prompter:
    """Tokenises a whole prompt at once, as transformers does, but only the template can write a special token.

    The tokenizer is told to treat special tokens as text. Those in the template are respelled as aliases that no
    row can guess. Tokenising the template and the row apart instead would change the tokens where they meet.
    """

    def __init__(self, tokenizer: Tokenizer, conventions: Conventions, settings: GenerateSettings) -> None:
        """Takes `tokenizer` over, and changes it."""
        template = conventions.prompt or settings.prompt
        if template is None:
            raise Misfit("There is no prompt. Set prompt under [generate], or put a prompt.txt in the version.")
        if settings.chat and conventions.chat is None:
            raise Refused("The checkpoint has no chat template. Give it one, or set chat = false under [generate].")
        chat = conventions.chat if settings.chat is not False else None
        texts, self._fields = parse_template(template)
        self.columns = tuple(dict.fromkeys(self._fields))
        self._context_tokens = conventions.context_tokens
        self._cleans_up_spaces = conventions.cleans_up_spaces
        self._max_new_tokens = settings.max_new_tokens
        self._render_chat = None
        if chat:
            from model_registry.language.chat import compile_chat_template

            self._render_chat = compile_chat_template(chat.source, chat.variables)

        self._tokenizer = tokenizer
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True
        added = tokenizer.get_added_tokens_decoder()
        self.special_tokens = {number: token.content for number, token in added.items() if token.special}
        self._controls = {t.content: (n, t) for n, t in added.items() if t.special or t.content in conventions.markers}
        longest_first = sorted(self._controls, key=len, reverse=True)
        self._control_pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        tokenizer.add_special_tokens(list(conventions.markers))
        self._aliases: dict[str, str] = {}
        self._meaning: dict[int, int] = {}
        self._separator = _create_unique_text()
        self._texts = [self._respell(text) for text in texts]
        self.head = self._tokenise_head()
        """The tokens before the first column. A row's own text may merge with the last of them."""

    def encode(self, batch: pa.RecordBatch) -> list[Tokens | BadRow]:
        columns = [_as_bytes(batch, name) for name in self.columns]
        prompts: list[Tokens | BadRow] = []
        for values in zip(*columns, strict=True):
            try:
                prompts.append(self._encode({n: _as_text(n, v) for n, v in zip(self.columns, values, strict=True)}))
            except BadRow as reason:
                prompts.append(reason)
        return prompts

    def decode(self, tokens: Sequence[int], *, keep_special_tokens: bool = False) -> str:
        # A model with a padded vocabulary can produce the id of an alias.
        printed = [
            t for t in tokens if t not in self._meaning and (keep_special_tokens or t not in self.special_tokens)
        ]
        text = self._tokenizer.decode(printed, skip_special_tokens=False)
        if self._cleans_up_spaces:
            for punctuation in _SPACED_PUNCTUATION:
                text = text.replace(punctuation, punctuation.strip())
        return text

    def _encode(self, row: dict[str, str]) -> Tokens:
        filled = (row[field] + text for field, text in zip(self._fields, self._texts[1:], strict=True))
        tokens = self._tokenise(self._apply_chat_template(self._texts[0] + "".join(filled)))
        if not tokens:
            raise BadRow("the prompt is empty")
        if self._context_tokens is not None and len(tokens) + self._max_new_tokens > self._context_tokens:
            raise BadRow(
                f"the prompt is too long: its {len(tokens)} tokens and max_new_tokens = {self._max_new_tokens} "
                f"exceed the model's context of {self._context_tokens}"
            )
        return tokens

    def _apply_chat_template(self, message: str) -> str:
        """The template is rendered for each row, because it may depend on the message and on the date."""
        if self._render_chat is None:
            return message
        # The separator hides the row's own special tokens from `_respell`.
        escaped = self._control_pattern.sub(lambda match: self._separator.join(match[0]), message)
        try:
            rendered = self._render_chat(escaped)
        except MemoryError:
            raise
        except Exception as error:  # A template can raise any error of Python's operators.
            raise BadRow(f"the chat template fails on the prompt: {error}") from error
        return self._respell(rendered).replace(self._separator, "")

    def _tokenise_head(self) -> Tokens:
        column = _create_unique_text()
        try:
            return self._tokenise(self._apply_chat_template(self._texts[0] + column).partition(column)[0])
        except BadRow:
            return []

    def _tokenise(self, text: str) -> Tokens:
        # A chat template writes its own start token.
        tokens = self._tokenizer.encode(text, add_special_tokens=self._render_chat is None).ids
        return [self._meaning.get(token, token) for token in tokens]

    def _respell(self, text: str) -> str:
        return self._control_pattern.sub(lambda match: self._get_alias(match[0]), text)

    def _get_alias(self, control: str) -> str:
        if control not in self._aliases:
            token_id, token = self._controls[control]
            alias = self._aliases[control] = f"<{_create_unique_text()}>"
            flags = {flag: getattr(token, flag) for flag in ("single_word", "lstrip", "rstrip", "normalized")}
            self._tokenizer.add_tokens([AddedToken(alias, **flags)])
            alias_id = self._tokenizer.token_to_id(alias)
            assert alias_id is not None
            self._meaning[alias_id] = token_id
        return self._aliases[control]


def _create_unique_text() -> str:
    """Return text that no row can guess. It has only digits, which a template's filters leave unchanged."""
    return str(uuid.uuid4().int)


def _as_bytes(batch: pa.RecordBatch, name: str) -> list[bytes | None]:
    """Bytes, because Parquet's strings are not checked, and one that is not UTF-8 must fail alone."""
    column = select_columns(batch, [name], "The prompt cannot be filled, as the input").column(0)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    as_text = pc.CastOptions(pa.large_string(), allow_invalid_utf8=True)
    try:
        return column.cast(options=as_text).cast(pa.large_binary()).to_pylist()
    except pa.ArrowNotImplementedError as error:
        raise Misfit(
            f"The prompt needs column '{name}' as text, but it is {column.type}. Turn it into a string upstream."
        ) from error


def _as_text(name: str, value: bytes | None) -> str:
    if value is None:
        raise BadRow(f"'{name}' is null or NaN")
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise BadRow(f"'{name}' is not UTF-8 text") from None
