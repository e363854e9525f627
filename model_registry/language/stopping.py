"""Where a completion ends, and its text up to there."""

from collections.abc import Iterator

from model_registry.language.engine import Ending
from model_registry.language.prompts import Conventions, Prompter, Tokens
from model_registry.language.settings import GenerateSettings


class StopCriteria:
    def __init__(self, prompter: Prompter, conventions: Conventions, settings: GenerateSettings) -> None:
        self._prompter = prompter
        self._stop_strings = (*settings.stop, *conventions.stop_strings)
        # The text has no special tokens, so a stop string that contains one is found from that token's id.
        # Each entry holds the stop string's parts before the token and from the token on.
        self._special_stops: dict[int, list[tuple[str, str]]] = {}
        for stop in self._stop_strings:
            for token, content in prompter.special_tokens.items():
                if (index := stop.find(content)) >= 0:
                    self._special_stops.setdefault(token, []).append((stop[:index], stop[index:]))
        has_stop_string = self._has_stop_string if self._stop_strings else None
        self.ending = Ending(settings.max_new_tokens, conventions.end_tokens, has_stop_string)

    def read_completion(self, answer: Tokens) -> tuple[str, str]:
        """Return the text before the first stop string, and the finish reason."""
        text = self._prompter.decode(answer)
        if offsets := list(self._iter_stop_offsets(answer, text)):
            return text[: min(offsets)], "stop"
        return text, "stop" if answer[-1] in self.ending.end_tokens else "length"

    def _has_stop_string(self, answer: Tokens) -> bool:
        return next(self._iter_stop_offsets(answer, self._prompter.decode(answer)), None) is not None

    def _iter_stop_offsets(self, answer: Tokens, text: str) -> Iterator[int]:
        """Yield the offsets in `text`, which is `answer` decoded, at which stop strings begin."""
        yield from (text.index(stop) for stop in self._stop_strings if stop in text)
        if not self._special_stops:
            return
        for index, token in enumerate(answer):
            for stop_head, stop_tail in self._special_stops.get(token, ()):
                text_before = self._prompter.decode(answer[:index])
                text_after = self._prompter.decode(answer[index:], keep_special_tokens=True)
                if text_before.endswith(stop_head) and text_after.startswith(stop_tail):
                    yield len(text_before) - len(stop_head)
