"""The doctor's checks of a tenant's agents, and of the servers that they use."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import aclosing, suppress
from functools import partial
from types import FunctionType

import httpx

from stepfleet.app import App
from stepfleet.codec import decode
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import ConfigError, StepfleetError, suggest
from stepfleet.manifests.catalog import Catalog
from stepfleet.manifests.deps import BuildDeps
from stepfleet.models.endpoint import Endpoint
from stepfleet.models.model import Model
from stepfleet.models.remote import WIRES
from stepfleet.models.resolve import check_model_name
from stepfleet.outbound import read_start
from stepfleet.runners.runner import Runner
from stepfleet.tools.mcp.executor import pool_of
from stepfleet.tools.mcp.server import McpServer
from stepfleet_cli.doctor import Finding

PROBE_SECONDS = 10
MAX_LIST_BYTES = 8 << 20

_MODEL_FIELDS = ("model", "plain_model", "models")


async def check_agents(app: App, runtime: Runtime, tenant: str) -> list[Finding]:
    """Only a server that an agent or `default_model` names is asked."""
    catalog, settings = Catalog(BuildDeps(app, runtime)), runtime.settings
    resolver = await catalog.resolver(tenant)
    findings, runners = [], []
    for name in sorted(resolver.names):
        try:
            definition = (await resolver.resolve(name)).pin.definition
            runners.append(await catalog.build(tenant, name, definition))
        except ConfigError as error:
            fix = "Correct it, and check it with `stepfleet validate`."
            findings.append(Finding(f"agent {name}", "fail", error.message, fix))
    if runners:
        findings.insert(0, Finding("agents", "ok", f"{len(runners)} can run."))

    used = list(_servers_and_models([runners, app.models], set()))
    model_ids = defaultdict(set)
    for name in sorted({n for n in (*used, settings.default_model) if isinstance(n, str)}):
        try:
            check_model_name(name, runtime)
        except ConfigError as error:
            fix = "Correct the name, or add its provider to stepfleet.toml."
            findings.append(Finding(f"model {name}", "fail", error.message, fix))
            continue
        if (target := settings.models.get(name, name)) not in runtime.models:
            provider, _, model_id = target.partition("/")
            model_ids[provider].add(model_id)
    servers = {repr(server): server for server in used if isinstance(server, McpServer)}
    return findings + await asyncio.gather(
        *(_provider(runtime, name, ids) for name, ids in model_ids.items()),
        *(_mcp_server(runtime, tenant, server) for server in servers.values()),
    )


def _servers_and_models(value: object, seen: set[int]) -> Iterator[McpServer | str]:
    """Looks through runners, and through the functions in which patterns keep their parts."""
    if id(value) in seen:
        return
    seen.add(id(value))
    inside: list[object] = []
    match value:
        case McpServer():
            yield value
        case Runner() | Model():
            for held in map(vars(value).get, _MODEL_FIELDS):
                names = held if isinstance(held, tuple) else (held,)
                yield from (name for name in names if isinstance(name, str))
            inside = list(vars(value).values())
        case list() | tuple() | set():
            inside = list(value)
        case Mapping():
            inside = list(value.values())
        case partial():
            inside = [value.func, *value.args, *value.keywords.values()]
        case FunctionType():
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # a variable that has no value yet
                    inside.append(cell.cell_contents)
    for part in inside:
        yield from _servers_and_models(part, seen)


async def _provider(runtime: Runtime, name: str, model_ids: set[str]) -> Finding:
    """Asks for the list of models, which is free and still needs the key."""
    finding = partial(Finding, f"provider {name}")
    try:
        endpoint = Endpoint(name, runtime.settings)
    except ConfigError as error:
        detail, _, fix = error.message.partition(". ")
        return finding("fail", f"{detail.rstrip('.')}.", fix or "Correct that variable.")
    kind, base = endpoint.provider.kind, endpoint.base_url
    url = f"{base}/models"
    if kind == "anthropic":
        url = f"{base.removesuffix('/v1')}/v1/models?limit=1000"
    headers = WIRES[kind](name, "").headers(endpoint.api_key)
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            response = await runtime.outbound.send(
                "GET", url, headers=headers, idle_seconds=PROBE_SECONDS, proxy=endpoint.proxy
            )
            async with aclosing(response):
                body = await read_start(response, MAX_LIST_BYTES)
    except (httpx.HTTPError, TimeoutError) as error:
        cause = endpoint.redact(str(error) or "it timed out")
        return finding("fail", f"No answer ({cause}).", endpoint.advice_when_unreachable())
    if (status := response.status_code) == httpx.codes.UNAUTHORIZED:
        return finding("fail", f"{endpoint.shown} refuses the key.", endpoint.advice_for(status))
    listed = None
    with suppress(ValueError, LookupError, TypeError):
        listed = {str(model["id"]) for model in decode(body)["data"]}
    if listed is None:  # not every server has a list, and a key may be barred from it alone
        detail = f"{endpoint.shown} answered {status}, with no list of its models."
        return finding("warn", detail, endpoint.advice_for(status) or "Try a run.")
    if missing := sorted(model_ids - listed):  # it may still be an alias
        detail = f"{endpoint.shown} does not list {missing[0]!r}."
        return finding("warn", detail, f"Check the name. {suggest(missing[0], listed)}")
    return finding("ok", f"{endpoint.shown} lists {', '.join(sorted(model_ids))}.")


async def _mcp_server(runtime: Runtime, tenant: str, server: McpServer) -> Finding:
    finding = partial(Finding, f"mcp {server.name}")
    try:
        pool = await pool_of(runtime)
        listing = await pool.list_tools(server.target(runtime, tenant))
    except StepfleetError as error:
        fix = "Check that it runs, and its url and auth." if server.url else "Check its command."
        return finding("fail", f"It is unavailable: {error.message.rstrip('.')}.", fix)
    for name in listing.unusable if server.tools is None else server.tools:
        if name not in listing.tools:
            why = listing.unusable.get(name) or suggest(name, listing.tools)
            fix = "Name only usable tools in `tools`."
            return finding("warn", f"It has no usable tool {name!r}: {why}", fix)
    return finding("ok", f"Its tools are listed: {len(listing.tools)}.")
