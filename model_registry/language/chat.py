"""Renders a chat template as transformers does, which workers cannot afford to import."""

import json
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any, NoReturn

from jinja2.exceptions import SecurityError, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

RENDER_OPTIONS = {"add_generation_prompt": True, "enable_thinking": False}
# transformers' own block, which marks the assistant's text for training and renders its body unchanged.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


def compile_chat_template(source: str, variables: dict[str, Any]) -> Callable[[str], str]:
    """Return a function that renders one user message."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _format_json
    environment.globals.update(raise_exception=_raise_template_error, strftime_now=_format_current_time)
    # Functions instead of classes, whose attributes a template could read.
    environment.globals.update(dict=_create_dict, namespace=_create_namespace)
    template = environment.from_string(_GENERATION_TAG.sub(r"\1\2with\3", source))

    def render_message(message: str) -> str:
        messages = [{"role": "user", "content": message}]
        return template.render(variables, messages=messages, tools=None, documents=None, **RENDER_OPTIONS)

    return render_message


class _PublicNamespace(Namespace):
    """Rejects private attributes, through which a template could escape the sandbox."""

    def __setitem__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            raise SecurityError(f"A chat template may not set the private attribute {name!r}.")
        super().__setitem__(name, value)


def _create_namespace(*args: Any, **kwargs: Any) -> Namespace:
    namespace = _PublicNamespace()
    for name, value in dict(*args, **kwargs).items():
        namespace[name] = value
    return namespace


def _create_dict(*args: Any, **kwargs: Any) -> dict[Any, Any]:
    return dict(*args, **kwargs)


def _format_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Unlike Jinja's `tojson`, this does not escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _format_current_time(format: str) -> str:
    return datetime.now().strftime(format)  # noqa: DTZ005 (transformers uses naive local time)


def _raise_template_error(message: str) -> NoReturn:
    raise TemplateError(message)
