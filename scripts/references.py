"""Makes the pages of docs/reference/ from the schemas, the routes and the commands."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from cyclopts import App, Argument
from docstring_parser import parse
from pydantic import BaseModel

from stepfleet.manifests.schema import Manifest
from stepfleet.settings import Settings
from stepfleet_cli.main import cli
from stepfleet_gateway.main import create_api
from tests.access import routes as guards

FOLDER = Path(__file__).parents[1] / "docs/reference"
NOTICE = "<!-- Made by scripts/references. Edit the source's docstrings, not this page. -->"
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}

Schema = dict[str, Any]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        texts = (" ".join(cell.split()).replace("|", r"\|") for cell in cells)
        return f"| {' | '.join(texts)} |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def code(value: object) -> str:
    return f"`{value if value and isinstance(value, str) else json.dumps(value)}`"


class Fields:
    """A table for a model, then one for each model within it, under its dotted path."""

    def __init__(self, model: type[BaseModel]) -> None:
        self.root = model.model_json_schema()

    def sections(
        self, schema: Schema | None = None, path: str = "", about: str | None = None
    ) -> Iterator[str]:
        schema = schema or self.root
        rows, inner = [], []
        for name, field in schema["properties"].items():
            found: list[tuple[Schema, str]] = []
            kind = self.kind(field, f"{path}.{name}".lstrip("."), found)
            default = "required" if name in schema.get("required", ()) else ""
            if not found and field.get("default") not in (None, "", [], {}):
                default = code(field["default"])
            rows.append([code(name), kind, default, field.get("description", "")])
            inner += [(*each, field.get("description")) for each in found]
        if path:
            yield f"## `{path}`"
            yield from filter(None, [schema.get("description", about)])
        yield table(["Name", "Type", "Default", "Meaning"], rows)
        for each in inner:
            yield from self.sections(*each)

    def kind(self, field: Schema, path: str, found: list[tuple[Schema, str]]) -> str:
        """Names the type, and adds the models within it to `found`."""
        if reference := field.get("$ref"):
            field = self.root["$defs"][reference.rpartition("/")[2]]
        if "properties" in field:
            found.append((field, path))
            return f"[table](#{re.sub(r'[^a-z0-9_]', '', path)})"
        if options := field.get("anyOf"):
            given = (option for option in options if option.get("type") != "null")
            return " or ".join(self.kind(option, path, found) for option in given)
        if "enum" in field or "const" in field:
            return ", ".join(map(code, field.get("enum") or [field["const"]]))
        if field.get("type") == "array":
            return f"list of {self.kind(field['items'], f'{path}[]', found)}"
        for values in (
            field.get("additionalProperties"),
            *field.get("patternProperties", {}).values(),
        ):
            if isinstance(values, dict):
                return f"map of {self.kind(values, f'{path}.<name>', found)}"
        bounds = [f"{sign} {field[key]:,.10g}" for key, sign in BOUNDS.items() if key in field]
        return f"{field.get('type', 'any')} {', '.join(bounds)}"


def settings() -> Iterator[str]:
    yield "# Every setting"
    yield "[Settings](../settings.md) says where to put them."
    yield from Fields(Settings).sections()


def manifest() -> Iterator[str]:
    yield "# Every manifest field"
    yield (
        "[Manifests](../manifests.md) shows how to use them. "
        "`stepfleet manifests schema` prints them as a JSON Schema."
    )
    yield from Fields(Manifest).sections()


def needs(route: str) -> str:
    """From the table that tests/access/test_every_route.py holds a live gateway to."""
    if route in guards.PUBLIC:
        return "nothing"
    if route in guards.JOB_TOKEN_ONLY:
        return "the job's token"
    if route in guards.OPERATOR_ONLY:
        return f"{code(guards.OPERATOR_ONLY[route])}, in `operator_tenant`"
    scopes = guards.ROUTES[route].scopes.replace(guards.CONSUME, "jobs:consume:<binding>")
    return " and ".join(map(code, scopes.split())) or "any key or JWT"


def routes() -> Iterator[str]:
    yield "# Every HTTP route"
    yield (
        "[HTTP API](../http-api.md) explains keys, scopes, events and errors. "
        "A gateway serves the bodies and parameters at `/openapi.json`, and shows them at `/docs`."
    )
    by_tag = defaultdict(list)
    for path, operations in create_api(None).openapi()["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            does = operation.get("description") or f"{operation['summary'].capitalize()}."
            by_tag[operation["tags"][0]].append([code(route), needs(route), does])
    for tag, rows in by_tag.items():
        yield f"## `{tag}`"
        yield table(["Route", "Needs", "Does"], rows)


def commands() -> Iterator[str]:
    yield "# Every command"
    yield "`--help` prints the same. See also [Client and command line](../client.md)."
    yield from subcommands(cli, "stepfleet")


def subcommands(parent: App, prefix: str) -> Iterator[str]:
    for name in names_under(parent):
        app = parent[name]
        if names_under(app):
            yield from subcommands(app, f"{prefix} {name}")
            continue
        about = parse(app.help)
        yield f"## `{prefix} {name}`"
        yield from filter(None, [about.short_description, about.long_description])
        arguments = app.assemble_argument_collection(parse_docstring=True)
        if rows := [argument_row(argument) for argument in arguments if argument.show]:
            yield table(["Argument", "Default", "Meaning"], rows)


def names_under(app: App) -> list[str]:
    return [name for name in app if not name.startswith("-")]


def argument_row(argument: Argument) -> list[str]:
    value = argument.field_info.default
    default = "required" if argument.required else ""
    if value and value is not argument.field_info.empty:
        default = code(str(value) if isinstance(value, Path) else value)
    meaning = argument.parameter.help or ""
    if choices := argument.get_choices():
        meaning += f" One of {', '.join(map(code, choices))}."
    return [", ".join(map(code, argument.names)), default, meaning]


def pages() -> dict[Path, str]:
    return {
        FOLDER / f"{page.__name__}.md": "\n\n".join([NOTICE, *page()]) + "\n"
        for page in (settings, manifest, routes, commands)
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file, text in pages().items():
        file.write_text(text, encoding="utf-8")
