"""A YAML or JSON text, checked against a model so that each problem has its file and line."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from stepfleet.app import AGENT_NAME
from stepfleet.file_access import describe_read_error
from stepfleet.manifests import yaml_values
from stepfleet.manifests.problems import Location, ManifestError, Problem
from stepfleet.manifests.yaml_values import MAX_CHARS, Node
from stepfleet.settings import ENCODING
from stepfleet.validation import fields_at, reason_for

_MAPPING = "must be a mapping of `key: value` lines."
_PLAINER = {
    "bool_type": "write true or false, without quotes.",
    "int_type": "write a whole number, without quotes or a decimal point.",
    "float_type": "write a number, without quotes.",
    "string_type": "must be text. Quote text that holds ': ' or starts with a bracket.",
    "list_type": "must be a list, such as [a, b].",
    "dict_type": _MAPPING,
    "model_type": _MAPPING,
}


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return as_source(file.read(MAX_CHARS + 1), str(path))
    except OSError as error:
        raise ManifestError([Problem((), describe_read_error(error), str(path))]) from None


def as_source(data: bytes, file: str) -> str:
    if len(data) > MAX_CHARS:
        raise ManifestError([Problem((), f"is over {MAX_CHARS:,} bytes. Shorten it.", file)])
    try:
        return data.decode(ENCODING).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ManifestError([Problem((), "must be saved as UTF-8.", file, line)]) from None


@dataclass(frozen=True)
class Document:
    file: str
    root: Node
    flaws: tuple[Problem, ...] = ()
    """Duplicate keys. They are reported together with what validation finds."""

    @staticmethod
    def parse(text: str, file: str) -> Document:
        root, flaws = yaml_values.parse(text, file)
        return Document(file, root, tuple(flaws))

    def validate[M: BaseModel](self, model: type[M]) -> M:
        value, problems = self.examine(model)
        if problems:
            raise ManifestError(problems)
        return model.model_validate(value)

    def examine(self, model: type[BaseModel]) -> tuple[Any, list[Problem]]:
        """The value, and what keeps it from fitting `model`."""
        value, problems = self.root.value(), list(self.flaws)
        for error in errors_of(model, value):
            location = error["loc"]
            if error["type"] == "string_type" and isinstance(error["input"], int | float):
                # Where text is wanted, `1.10` is the text that its author wrote.
                _put(value, location, self.root.nearest(location).content)
        problems += self.place(problem_of(error, model) for error in errors_of(model, value))
        return value, problems

    def place(self, problems: Iterable[Problem]) -> list[Problem]:
        return [
            each
            if each.file
            else replace(each, file=self.file, line=self.root.nearest(each.location).line)
            for each in problems
        ]


def _put(value: Any, location: Location, written: object) -> None:
    """A location also names the branches of unions, which are no keys."""
    for part in location:
        if part in (value if isinstance(value, dict) else range(len(value))):
            if not isinstance(value[part], dict | list):
                value[part] = written
                return
            value = value[part]


def errors_of(model: type[BaseModel], value: Any) -> list[Any]:
    try:
        model.model_validate(value)
    except ValidationError as error:
        return error.errors(include_url=False)
    return []


def problem_of(error: Mapping[str, Any], model: type[BaseModel]) -> Problem:
    location: Location = error["loc"]
    if error.get("ctx", {}).get("pattern") == AGENT_NAME:
        return Problem(location, "a name is 1-128 of a-z, A-Z, 0-9, '.', '_' and '-'.")
    if error["type"] in _PLAINER and error["input"] is None:
        return Problem(location, "is empty. Give it a value, or remove it.")
    if error["type"] == "model_type" and (fields := fields_at(model, location)):
        return Problem(location, f"{_MAPPING} Its fields: {', '.join(fields)}.")
    return Problem(location, _PLAINER.get(error["type"]) or reason_for(error, model))
