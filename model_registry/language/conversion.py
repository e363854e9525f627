"""Writes a version in CTranslate2's format."""

import gc
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ctranslate2.converters import TransformersConverter
from tokenizers import Tokenizer

from model_registry.language import reference

# Not in the vocabulary, so CTranslate2 never ends a completion at a token of its own choice.
_UNUSED_TOKEN = "<hourscore: no token>"


class _Converter(TransformersConverter):
    """Converts the merged float32 model. It reads a copy of its own, because converting takes a model apart."""

    def __init__(self, source: Path, vocabulary: dict[str, int]) -> None:
        super().__init__(str(reference.base_of(source)))
        self._source = source
        self._vocabulary = vocabulary

    def load_model(self, *args: Any, **kwargs: Any) -> Any:
        return reference.read_model(self._source)

    def load_tokenizer(self, *args: Any, **kwargs: Any) -> Any:
        special_tokens = dict.fromkeys(("bos_token", "eos_token", "unk_token"), _UNUSED_TOKEN)
        return SimpleNamespace(get_vocab=lambda: self._vocabulary, **special_tokens)


def convert(source: Path, target: Path, tokenizer: Tokenizer, vocabulary_size: int) -> None:
    # The converter numbers tokens by rank, so an id that the tokenizer does not use needs a placeholder.
    vocabulary = {tokenizer.id_to_token(index) or f"<hourscore: {index}>": index for index in range(vocabulary_size)}
    if len(vocabulary) != vocabulary_size:
        raise ValueError("the tokenizer has two ids for one token")
    # The converter collects garbage after every layer. Walking all of torch's objects each time would take
    # several times as long as the conversion.
    gc.freeze()
    try:
        _Converter(source, vocabulary).convert(str(target), quantization="float32")
    finally:
        gc.unfreeze()
