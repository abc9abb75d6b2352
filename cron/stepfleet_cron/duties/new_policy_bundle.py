"""Reads the bundle's source. Anything but a newer, well-signed bundle changes nothing."""

import asyncio
import logging
from pathlib import Path

from stepfleet.codec import digest, encode
from stepfleet.documents import FetchError, fetch_document
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import as_text
from stepfleet.governance.bundle import MAX_BYTES, BundleError, verify, version_order
from stepfleet.store import policy_bundle
from stepfleet.store.connection import Store

logger = logging.getLogger(__name__)


async def load(store: Store, runtime: Runtime) -> None:
    configured = store.settings.policy_bundle
    assert configured
    held = await policy_bundle.status(store)
    try:
        document = await _read(configured.source, runtime)
        bundle = verify(document, configured.public_key)
        rules = digest(encode(bundle.model_dump(exclude_defaults=True)))
        is_newer = not held.version or version_order(bundle.version) > version_order(held.version)
        if not is_newer and rules != held.digest:
            reason = f"Its version, {bundle.version}, must be above {held.version}."
            raise BundleError("not_newer", reason)
    except BundleError as error:
        problem = as_text(error.message[:2000])
        outcome = f"Version {held.version} stays in force" if held.version else "Tools wait"
        logger.error("The policy bundle was refused (%s). %s %s.", error.code, problem, outcome)
        await policy_bundle.refuse(store, error.code, problem)
        return
    about = {"rules_digest": rules, "version": bundle.version, "issuer": bundle.issuer}
    if await policy_bundle.install(store, held.digest, document, **about):
        logger.info("Policy bundle %s is in force.", bundle.version)


async def _read(source: str, runtime: Runtime) -> bytes:
    try:
        if source.lower().startswith(("http://", "https://")):
            return await fetch_document(runtime.outbound, source, MAX_BYTES + 1)
        return await asyncio.to_thread(_read_file, Path(source))
    except FetchError as error:
        raise BundleError("unreachable", error.message) from None
    except OSError as error:
        raise BundleError("unreachable", f"The file cannot be read: {error.strerror}.") from None


def _read_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)
