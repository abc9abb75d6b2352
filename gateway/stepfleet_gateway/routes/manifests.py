"""A tenant's own manifests, its skill overlays and its soul."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import ConfigDict, Field

from stepfleet.app import AGENT_NAME
from stepfleet.codec import encode
from stepfleet.errors import ConfigError, RefusedError, suggest
from stepfleet.identity import Principal
from stepfleet.manifests.documents import Document, as_source
from stepfleet.manifests.files import Draft, as_draft, stored_draft
from stepfleet.manifests.problems import ManifestError, Problem
from stepfleet.manifests.yaml_values import MAX_CHARS
from stepfleet.store import manifests
from stepfleet.store.manifests import ManifestSummary, ManifestVersion, PublishedManifest
from stepfleet.validation import Strict
from stepfleet_gateway.auth import Needs
from stepfleet_gateway.bodies import documented_body, read_body, read_bytes
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.pages import Limit, Page

router = APIRouter(tags=["manifests"])

Reader = Annotated[Principal, Depends(Needs("manifests:read"))]
Writer = Annotated[Principal, Depends(Needs("manifests:write"))]
Name = Annotated[str, Path(pattern=AGENT_NAME)]
LAST_VERSION = 10**9


class Publication(Strict):
    manifest: dict[str, Any] | str
    """The manifest, or the text of its YAML file."""
    comment: str | None = Field(None, max_length=2000)


class Activation(Strict):
    model_config = ConfigDict(strict=True)

    version: int = Field(ge=1, le=LAST_VERSION)


class SkillOverlay(Strict):
    skills: list[str] | None = Field(max_length=1000)
    """Those of the agent's skills that it may use. Null leaves it all."""


class Soul(Strict):
    soul: str = Field(max_length=MAX_CHARS)
    """Starts the prompt of each agent that has `system_prompt.soul`. Empty for none."""


@router.post("/manifests/{name}", status_code=201, openapi_extra=documented_body(Publication))
async def publish_manifest(
    request: Request, response: Response, caller: Writer, name: Name, activate: bool = True
) -> ManifestVersion:
    """Appends a version. Once it is active, the next run on any gateway gets it."""
    gateway, body = Gateway.of(request), await read_bytes(request)
    draft, comment = await asyncio.to_thread(_read_publication, body, name)
    await _check(gateway, caller, draft)
    stored = draft.manifest.model_dump_json(by_alias=True, exclude_unset=True).encode()
    made = await manifests.publish(gateway.store, caller, name, stored, comment, activate=activate)
    response.headers["location"] = f"/manifests/{name}/versions/{made.version}"
    return made


@router.get("/manifests")
async def list_manifests(
    request: Request, caller: Reader, cursor: str | None = None, limit: Limit = 50
) -> Page[ManifestSummary]:
    """Those that the tenant has published, by name. `/agents` also has the operator's."""
    store = Gateway.of(request).store
    items, following = await manifests.summaries(store, caller.tenant, cursor, limit)
    return Page(items=items, next=following)


@router.get("/manifests/{name}")
async def get_manifest(request: Request, caller: Reader, name: Name) -> PublishedManifest:
    """The active version or, if none is, the latest."""
    return await manifests.get(Gateway.of(request).store, caller.tenant, name, None)


@router.get("/manifests/{name}/versions")
async def list_versions(
    request: Request,
    caller: Reader,
    name: Name,
    cursor: Annotated[int | None, Query(ge=1)] = None,
    limit: Limit = 50,
) -> Page[ManifestVersion]:
    """Newest first."""
    store = Gateway.of(request).store
    items, following = await manifests.versions(store, caller.tenant, name, cursor, limit)
    return Page(items=items, next=following)


@router.get("/manifests/{name}/versions/{version}")
async def get_version(
    request: Request, caller: Reader, name: Name, version: Annotated[int, Path(ge=1)]
) -> PublishedManifest:
    return await manifests.get(Gateway.of(request).store, caller.tenant, name, version)


@router.post("/manifests/{name}/activate", openapi_extra=documented_body(Activation))
async def activate_version(request: Request, caller: Writer, name: Name) -> ManifestVersion:
    """Rolls forward or back. A version that no longer builds is refused."""
    gateway, version = Gateway.of(request), (await read_body(request, Activation)).version
    wanted = await manifests.get(gateway.store, caller.tenant, name, version)
    await _check(gateway, caller, stored_draft(name, version, encode(wanted.manifest)))
    await manifests.activate(gateway.store, caller, name, version)
    return ManifestVersion(**wanted.model_dump(exclude={"manifest", "active"}), active=True)


@router.delete("/manifests/{name}", status_code=204)
async def delete_manifest(request: Request, caller: Writer, name: Name) -> None:
    """Deletes every version. The operator's agent of this name, if any, serves again."""
    await manifests.delete(Gateway.of(request).store, caller, name)


@router.get("/manifests/{name}/skills")
async def get_skill_overlay(request: Request, caller: Reader, name: Name) -> SkillOverlay:
    gateway = Gateway.of(request)
    await _declared_skills(gateway, caller, name)
    active = await manifests.active(gateway.store, caller.tenant, name)
    return SkillOverlay(skills=active.skill_overlay)


@router.put("/manifests/{name}/skills", openapi_extra=documented_body(SkillOverlay))
async def set_skill_overlay(request: Request, caller: Writer, name: Name) -> SkillOverlay:
    """Narrows the skills of any agent that the tenant can run."""
    gateway, overlay = Gateway.of(request), await read_body(request, SkillOverlay)
    declared = await _declared_skills(gateway, caller, name)
    for skill in overlay.skills or ():
        if skill not in declared:
            reason = f"skills: {name} declares no skill {skill[:128]!r}. {suggest(skill, declared)}"
            raise RefusedError(422, "invalid_request", reason)
    await manifests.set_skill_overlay(gateway.store, caller, name, overlay.skills)
    return overlay


@router.get("/soul")
async def get_soul(request: Request, caller: Reader) -> Soul:
    return Soul(soul=await manifests.soul(Gateway.of(request).store, caller.tenant))


@router.put("/soul", openapi_extra=documented_body(Soul))
async def set_soul(request: Request, caller: Writer) -> Soul:
    body = await read_body(request, Soul)
    await manifests.set_soul(Gateway.of(request).store, caller, body.soul)
    return body


def _read_publication(body: bytes, name: str) -> tuple[Draft, str]:
    """By the manifests' own parser, which has their limits and notices a repeated key."""
    try:
        whole = Document.parse(as_source(body, "body"), "body")
        sent = Document(whole.file, whole.root).validate(Publication)
        if isinstance(sent.manifest, str):
            if whole.flaws:
                raise ManifestError(whole.flaws)
            document = Document.parse(as_source(sent.manifest.encode(), name), name)
        else:
            document = Document(whole.file, whole.root.nearest(("manifest",)), whole.flaws)
        draft = as_draft(document, name)
        if draft.name != name:
            wrong = Problem(("metadata", "name"), f"must be {name!r}, as in the address.")
            raise ManifestError([*draft.problems, *document.place([wrong])])
    except ManifestError as error:
        raise RefusedError(422, error.code, error.message) from None
    return draft, sent.comment or ""


async def _check(gateway: Gateway, caller: Principal, draft: Draft) -> None:
    try:
        await (await gateway.project.catalog.resolver(caller.tenant, [draft])).resolve(draft.name)
    except ConfigError as error:
        raise RefusedError(422, "invalid_manifest", error.message) from None


async def _declared_skills(gateway: Gateway, caller: Principal, name: str) -> list[str]:
    resolver = await gateway.project.catalog.resolver(caller.tenant)
    if name not in resolver.names:
        reason = f"There is no agent {name!r}. {suggest(name, resolver.names)}"
        raise RefusedError(404, "unknown_agent", reason)
    draft = await resolver.draft(name)
    return [skill.name for skill in draft.manifest.spec.skills] if draft else []
