"""`stepfleet validate`, `apply` and `manifests`."""

import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from cyclopts import App

from stepfleet_cli import project
from stepfleet_cli.terminal import JsonFlag, print_json, print_table, printable

if TYPE_CHECKING:
    from stepfleet.client import Client
    from stepfleet.manifests.files import Draft
    from stepfleet.manifests.problems import Problem

cli = App(name="manifests", help="List, show, roll back and delete a tenant's manifests.")


def validate(*files: Path, json: JsonFlag = False) -> None:
    """Check manifests against this project's tools, models, skills and agents. Needs no fleet.

    Args:
        files: Manifests, or folders of them. By default, `agents`.
    """
    drafts = _read(files)
    problems = asyncio.run(_problems_of(list(drafts.values())))
    if json:
        print_json([problem.to_json() for problem in problems])
        sys.exit(bool(problems))
    _exit_on(problems)
    for path in drafts:
        print(printable(f"{path}: ok"))


def apply(*files: Path, comment: str = "", activate: bool = True, json: JsonFlag = False) -> None:
    """Publish manifests for the key's tenant, sub-agents first. It stops at the first refusal.

    Args:
        files: Manifests, or folders of them. By default, `agents`.
        comment: Kept with each version.
        activate: Whether new runs get these versions.
    """
    from stepfleet.errors import RefusedError
    from stepfleet.manifests.documents import read_text

    drafts = _read(files)
    _exit_on([problem for draft in drafts.values() for problem in draft.problems])
    published = []

    async def publish(client: Client) -> None:
        for path in _sub_agents_first(drafts):
            name, body = drafts[path].name, {"manifest": read_text(path), "comment": comment}
            try:
                address = f"{_address(name)}?activate={str(activate).lower()}"
                published.append(await client.request("POST", address, body))
            except RefusedError as error:
                # The gateway knows the text by the agent's name.
                lines = error.message.splitlines()
                own = (f"{path}{x[len(name) :]}" if x.startswith(f"{name}:") else x for x in lines)
                raise RefusedError(error.status, error.code, "\n".join(own)) from None
            if not json:
                state = "active" if activate else "stored"
                print(f"{name}: version {published[-1]['version']} is {state}")

    project.with_client(publish)
    if json:
        print_json(published)


@cli.default
@cli.command(name="list")
def list_manifests(*, json: JsonFlag = False) -> None:
    """List what the tenant has published."""
    _print_all("/manifests", ("name", "active_version", "latest_version"), json)


@cli.command
def agents(*, json: JsonFlag = False) -> None:
    """List every agent that the key can run, and where each comes from."""
    _print_all("/agents", ("name", "source", "version", "pattern", "description"), json)


@cli.command
def versions(name: str, /, *, json: JsonFlag = False) -> None:
    """List a manifest's versions, newest first."""
    columns = "version", "active", "created_at", "created_by", "comment"
    _print_all(f"{_address(name)}/versions", columns, json)


@cli.command
def show(name: str, version: int | None = None, /, *, json: JsonFlag = False) -> None:
    """Print a manifest as YAML: the active version, or the one given."""
    from io import StringIO

    from ruamel.yaml import YAML

    found = project.request("GET", _address(name) + (f"/versions/{version}" if version else ""))
    if json:
        print_json(found)
    else:
        YAML().dump(found["manifest"], text := StringIO())
        print(printable(text.getvalue()), end="")


@cli.command
def activate(name: str, version: int, /) -> None:
    """Give new runs this version. An earlier one rolls back."""
    project.request("POST", f"{_address(name)}/activate", {"version": version})
    print(f"{name}: version {version} is active")


@cli.command
def delete(name: str, /) -> None:
    """Delete every version. Runs under way are not affected."""
    project.request("DELETE", _address(name))
    print("Deleted.", file=sys.stderr)


@cli.command
def schema() -> None:
    """Print the JSON Schema of a manifest, for an editor. It includes the app's patterns."""
    from stepfleet.manifests.rules import json_schema
    from stepfleet.project import load_app

    load_app(project.settings())
    print_json(json_schema(), indent=2)


def _read(given: Sequence[Path]) -> dict[Path, Draft]:
    from stepfleet.manifests.files import read_draft
    from stepfleet.manifests.folders import AGENTS_FOLDER, manifests_in, named_twice

    drafts: dict[Path, Draft] = {}
    first_with: dict[str, Path] = {}
    for each in given or [AGENTS_FOLDER]:
        for path in manifests_in(each) if each.is_dir() else [each]:
            draft = read_draft(path)
            first = first_with.setdefault(draft.name, path)
            drafts[path] = draft if first == path else named_twice(draft, path, str(first))
    if not drafts:
        sys.exit("error: there are no .yaml, .yml or .json files there.")
    return drafts


async def _problems_of(drafts: list[Draft]) -> list[Problem]:
    from stepfleet.engine.runtime import Runtime
    from stepfleet.identity import LOCAL
    from stepfleet.manifests.catalog import Catalog
    from stepfleet.manifests.deps import BuildDeps
    from stepfleet.manifests.problems import ManifestError
    from stepfleet.project import load_app

    settings = project.settings()
    app, problems = load_app(settings), []
    async with Runtime(settings, models=app.models) as runtime:
        catalog = Catalog(BuildDeps(app, runtime))
        resolver = await catalog.resolver(LOCAL.tenant, drafts)
        for draft in drafts:
            finds_it = resolver
            if await resolver.draft(draft.name) is not draft:  # a later file has the same name
                finds_it = await catalog.resolver(LOCAL.tenant, [*drafts, draft])
            try:
                await finds_it.resolve(draft.name)
            except ManifestError as error:
                problems += error.problems
    return list(dict.fromkeys(problems))


def _sub_agents_first(drafts: dict[Path, Draft]) -> list[Path]:
    from graphlib import CycleError, TopologicalSorter

    paths = {draft.name: path for path, draft in drafts.items()}
    needs = {draft.name: draft.manifest.spec.sub_agents for draft in drafts.values()}
    try:
        return [paths[name] for name in TopologicalSorter(needs).static_order() if name in paths]
    except CycleError as error:
        sys.exit(f"error: the sub-agents form a cycle: {' → '.join(error.args[1][::-1])}.")


def _exit_on(problems: list[Problem]) -> None:
    from stepfleet.manifests.problems import ManifestError

    if problems:
        sys.exit(printable(ManifestError(problems).message))


def _address(name: str) -> str:
    return f"/manifests/{quote(name, '')}"


def _print_all(path: str, columns: Sequence[str], json: bool) -> None:
    items = project.items(path)
    if json:
        print_json(items)
    else:
        cells = [["" if item[c] is None else item[c] for c in columns] for item in items]
        print_table([column.replace("_", " ") for column in columns], cells)
