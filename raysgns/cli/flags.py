"""Flags, made from the declaration of the options."""

import json
import re
import typing
from collections.abc import Callable, Iterable
from typing import Any

import click

from raysgns.errors import InputError
from raysgns.model.vectors import Key
from raysgns.options.config import Config
from raysgns.options.declaration import traits_of

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

# These would break a line, steer the terminal or reorder what it shows. With the backslash, keys stay distinct.
_UNSAFE = re.compile("[\\\\\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

version_flag = click.option(
    "--version", metavar="N", type=int, help="A version that info lists. [default: the current one]"
)


def escaped(key: Key) -> str:
    """For printing. Control characters are written as in a Python string."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(key))


def flag_name(option: str) -> str:
    """A switch has two names, as in "--ray/--no-ray"."""
    name = option.removeprefix("use_").replace("_", "-")
    return f"--{name}/--no-{name}" if bool in _kinds(option) else f"--{name}"


def _kinds(option: str) -> tuple[Any, ...]:
    annotation = Config.model_fields[option].annotation
    return typing.get_args(annotation) or (annotation,)


def choices(annotation: Any) -> tuple[str, ...]:
    if typing.get_origin(annotation) is typing.Literal:
        return typing.get_args(annotation)
    return tuple(choice for part in typing.get_args(annotation) for choice in choices(part))


def _parse_json(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    try:
        parsed = None if text is None else json.loads(text)
    except (ValueError, RecursionError):
        parsed = text
    if not isinstance(parsed, dict | None):
        examples = {"score_tests": '{"pairs": "men.txt"}', "features_options": '{"delimiter": "|"}'}
        example = examples.get(parameter.name or "", '{"anon": true}')
        raise click.BadParameter(f"it must be a JSON object, such as '{example}'.")  # never echo a credential
    return parsed


def _only_one(context: click.Context, parameter: click.Parameter, paths: tuple[str, ...]) -> str | None:
    """Inputs add up, so a user who repeats one of these does not mean to replace the first."""
    if len(set(paths)) > 1:
        raise click.BadParameter("it can be given only once.")
    return paths[0] if paths else None


def _flag(option: str) -> Decorator:
    """Values stay text here, so that Config checks a flag as it checks a keyword or a YAML key."""
    field = Config.model_fields[option]
    traits = traits_of(field)
    kinds = _kinds(option)
    containers: list[Any] = [typing.get_origin(kind) for kind in kinds]
    settings: dict[str, Any] = {"default": None, "help": f"{field.description} [default: {traits.shown_default}]"}
    if dict in containers:
        settings |= {"metavar": "JSON", "callback": _parse_json}
    elif traits.is_location:
        settings |= {"metavar": "TEXT", "multiple": True, "callback": _only_one}
    elif tuple in containers:
        settings |= {"metavar": "TEXT", "multiple": True, "callback": lambda context, parameter, names: names or None}
    elif choices(field.annotation):
        settings["metavar"] = "|".join(choices(field.annotation))
    elif bool not in kinds:
        settings["metavar"] = "N" if int in kinds else "X" if float in kinds else "TEXT"
    return click.option(flag_name(option), option, **settings)


def option_flags(*options: str) -> Decorator:
    """Adds flags for the named options, or for all."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options or [name for name in Config.model_fields if name in Config.names()]):
            command = _flag(option)(command)
        return command

    return decorate


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def typed_keys(texts: Iterable[str], type_name: str | None) -> list[Key]:
    """Keys from the command line, in a model's own type."""
    try:
        return [int(text) if type_name == "int64" else text for text in texts]
    except ValueError as error:
        raise InputError(f"This model's keys are integers: {error}.") from None
