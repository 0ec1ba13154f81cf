"""The base of every group of settings: typed, frozen, and with errors that a person can act on."""

import reprlib
from collections.abc import Iterator
from typing import Annotated, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from marl_ray.support.errors import InputError, suggest
from marl_ray.support.user_code import name_of
from marl_ray.support.values import Section


def _no_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise ValueError("the lower bound should come first")
    return pair


def _code_as_name(value: object) -> object:
    return name_of(value) if callable(value) else value


def _one_as_many(value: object) -> object:
    return [value] if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_one_as_many)]
Bounds = Annotated[tuple[float, float], AfterValidator(_rising)]
Named = BeforeValidator(_code_as_name)  # in Python, a class or a function can stand for its name
Lowered = BeforeValidator(_lower)
Number = Annotated[float, BeforeValidator(_no_bool)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_no_bool)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_no_bool)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_no_bool)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_no_bool)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_no_bool)]
Widths = Annotated[tuple[Annotated[Count, Field(le=8192)], ...], Field(min_length=1, max_length=16)]


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, coerce_numbers_to_str=True
    )

    @classmethod
    def parse(cls, values: Section, prefix: str = "") -> Self:
        """Validate `values`. An error names the first bad setting by its dotted path under `prefix`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
        path = prefix + ".".join(str(it) for it in problem["loc"] if it != "")
        if problem["type"] == "extra_forbidden":
            if len(problem["loc"]) > 2 and isinstance(problem["loc"][1], int):  # in a list of sections
                kind, _ = get_args(cls.model_fields[str(problem["loc"][0])].annotation)
                raise InputError(f"unknown setting {path!r}. {suggest(problem['loc'][-1], kind.paths())}")
            raise UnknownSettingError(path, [prefix + known for known in cls.paths()])
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
        if not problem["loc"]:
            raise InputError(f"{reason}.")
        if problem["type"] == "model_type":
            reason = "it should be a section of 'key: value' lines"
        end = "" if reason.endswith("?") else "."
        raise InputError(f"{path} cannot be {reprlib.repr(problem['input'])}: {reason}{end}")

    def changed(self, **values: object) -> Self:
        """A copy with these values, which are not checked."""
        return self.model_copy(update=values)

    def unless_set(self, **values: object) -> Self:
        """A copy with those of the values that the user has left open."""
        return self.changed(**{name: it for name, it in values.items() if name not in self.model_fields_set})

    @classmethod
    def paths(cls) -> Iterator[str]:
        """The dotted path of every section and setting."""
        for name, field in cls.model_fields.items():
            yield name
            if section := section_of(field):
                yield from (f"{name}.{inner}" for inner in section.paths())


def section_of(field: FieldInfo) -> type[Settings] | None:
    """The class of a setting that is a section, or may be one."""
    kinds = get_args(field.annotation) if field.default is None else (type(field.default),)
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Settings)), None)


class UnknownSettingError(InputError):
    def __init__(self, path: str, known: list[str]) -> None:
        leaf = path.rpartition(".")[2].lower()
        misplaced = [name for name in known if name.rpartition(".")[2] == leaf]
        hint = f"Did you mean '{misplaced[0]}'?" if misplaced else suggest(path, known)
        super().__init__(f"unknown setting {path!r}. {hint}")
        self.path, self.known = path, known
