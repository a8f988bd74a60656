"""Chat templates, in Jinja2's sandbox, with the names and settings that transformers gives them."""

import datetime
import json
from collections.abc import Callable
from typing import Any, NoReturn

import jinja2.ext
import jinja2.sandbox

from croft.errors import InvalidError


class GenerationBlocks(jinja2.ext.Extension):  # type: ignore[misc]
    """{% generation %} marks the assistant's part for training, and means nothing here."""

    tags = {"generation"}

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja2's own filter escapes HTML."""
    layout = {key: options[key] for key in options.keys() & {"indent", "separators", "sort_keys"}}
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def compile_template(source: str) -> Callable[[dict[str, Any]], str]:
    """A template is someone else's program, so any failure of it is the input's."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationBlocks, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = to_json
    environment.globals["raise_exception"] = refuse
    environment.globals["strftime_now"] = lambda layout: datetime.datetime.now().strftime(layout)
    try:
        template = environment.from_string(source)
    except jinja2.TemplateSyntaxError as cause:
        raise InvalidError(f"the chat template is wrong at line {cause.lineno}: {cause}") from None

    def render(variables: dict[str, Any]) -> str:
        try:
            return str(template.render(variables))
        except Exception as cause:
            raise InvalidError(f"the chat template fails: {cause}") from None

    return render
