"""What can be said of an option where it is declared, and the base of every group of options."""

import enum
import os
import reprlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator
from pydantic.fields import FieldInfo

from raysgns.credentials import public, public_url
from raysgns.errors import ConfigError, did_you_mean
from raysgns.options.other_programs import advice_on

Path = Annotated[str, BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path)]

_MOST_PROBLEMS = 5  # in one message


class Lifetime(enum.Enum):
    """How long a value holds."""

    MODEL = enum.auto()  # no update can change it
    UNTIL_CHANGED = enum.auto()  # an update inherits it
    FIRST_RUN = enum.auto()  # `refresh` gives it only to the run that starts a model
    ONE_RUN = enum.auto()
    MACHINE = enum.auto()  # it says where one run happens


class OnResume(enum.Enum):
    """What `refresh` does when it finds an interrupted run that began with another value."""

    START_AGAIN = enum.auto()  # the new value may be mending what stopped the run
    TAKE_NEW = enum.auto()  # the option has no say in what the run learns
    KEEP_OLD = enum.auto()  # a run that has begun is past the point at which the option matters


class Need(NamedTuple):
    """What a run must be for an option to apply to it."""

    description: str
    is_met: Callable[[Any], object]  # by a Config


@dataclass(frozen=True)
class Traits:
    lifetime: Lifetime
    on_resume: OnResume
    needs: Need | None
    only_updates: bool  # a first run just stores it
    is_location: bool  # so it is stored as an absolute address
    is_secret: bool  # so it is never stored or shown
    in_report: bool  # the HTML report shows it
    shown_default: str
    is_internal: bool  # runs set it for each other, so it has no flag and is in no list of options

    @property
    def is_inherited(self) -> bool:
        return self.lifetime in (Lifetime.MODEL, Lifetime.UNTIL_CHANGED)


def option(
    default: Any,
    description: str,
    *,
    shown_default: str | None = None,
    lifetime: Lifetime = Lifetime.UNTIL_CHANGED,
    on_resume: OnResume = OnResume.START_AGAIN,
    needs: Need | None = None,
    only_updates: bool = False,
    is_location: bool = False,
    is_secret: bool = False,
    in_report: bool = False,
    is_internal: bool = False,
    **limits: Any,
) -> Any:
    """Declares an option. `default` may be a function of the options that are declared above it in its group.

    An option whose value the run chooses has the default None, and a `shown_default` that says how.
    """
    limits["default_factory" if callable(default) else "default"] = default
    field = Field(description=description, repr=not is_secret, **limits)
    shown = shown_default or _in_words(default)
    field.metadata.append(
        Traits(lifetime, on_resume, needs, only_updates, is_location, is_secret, in_report, shown, is_internal)
    )
    return field


def _in_words(default: Any) -> str:
    if isinstance(default, bool):
        return "on" if default else "off"
    return "none" if default is None else str(default)


def traits_of(field: FieldInfo) -> Traits:
    return next(item for item in field.metadata if isinstance(item, Traits))


def allowed_values(field: FieldInfo) -> str:
    """An option's range in words; empty when it has none."""
    words = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
    limits = [
        (word, getattr(limit, key)) for limit in field.metadata for key, word in words.items() if hasattr(limit, key)
    ]
    return " and ".join(f"{word} {value:,}".removesuffix(".0") for word, value in limits)


class Options(BaseModel):
    """A group of options. Config is all of the groups at once, so it can be given wherever one is wanted."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            problems = [problem for problem in error.errors() if problem["type"] != "default_factory_not_called"]
            sentences = [_explain(problem, type(self).model_fields) for problem in problems[:_MOST_PROBLEMS]]
            raise ConfigError(" ".join(sentences)) from None  # pydantic's own text could show credentials

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        return ((name, public(value)) for name, value in super().__repr_args__())

    @field_validator("*")
    @classmethod
    def _fits_64_bits(cls, value: Any) -> Any:
        """Arrays and stored tables hold no larger whole number."""
        if isinstance(value, int) and value >= 2**63:
            raise ValueError(f"below {2**63:,}")
        return value

    @classmethod
    def names(cls, is_wanted: Callable[[Traits], object] = lambda traits: True) -> frozenset[str]:
        """The group's options, or those of them whose traits are wanted."""
        traits = {name: traits_of(field) for name, field in cls.model_fields.items()}
        return frozenset(name for name, own in traits.items() if not own.is_internal and is_wanted(own))

    def given(self) -> dict[str, Any]:
        """The options that were set, as opposed to left at their defaults."""
        return {name: getattr(self, name) for name in type(self).model_fields if name in self.model_fields_set}

    def replacing(self, **options: Any) -> Self:
        return type(self)(**(self.given() | options))


def _explain(problem: Any, fields: Mapping[str, FieldInfo]) -> str:
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return f"There is no option {_Brief().repr(name)}.{advice_on(name) or did_you_mean(name.lower(), fields)}"
    if problem["type"].startswith(("greater_than", "less_than")):
        wanted = allowed_values(fields[name])
    else:
        wanted = problem["msg"].removeprefix("Input should be ").removeprefix("Value error, ")
    return f"{name} must be {wanted}" + (f", not {_Brief().repr(problem['input'])}." if fields[name].repr else ".")


class _Brief(reprlib.Repr):
    """Writes any value in a line or so."""

    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = 80
        self.maxlevel = 2

    def repr_str(self, text: str, level: int) -> str:
        return super().repr_str(public_url(text[:10_000]), level)  # cut short, an address would not be known for one

    def repr_int(self, number: int, level: int) -> str:
        return super().repr_int(number, level) if abs(number) < 10**100 else "so large a number"
