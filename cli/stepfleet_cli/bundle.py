"""`stepfleet bundle`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App

from stepfleet_cli import project
from stepfleet_cli.terminal import JsonFlag, print_json, print_table, printable

if TYPE_CHECKING:
    from stepfleet.governance.bundle import Bundle

KEY_FILE = Path("bundle.key")

cli = App(name="bundle", help="Sign and inspect the policy bundle.")


@cli.command
def keygen(*, key: Path = KEY_FILE) -> None:
    """Make a signing key, and print its public half for the setting `policy_bundle.public_key`.

    Args:
        key: Where the private key goes, as PEM. Keep it away from the fleet and out of git.
    """
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    from stepfleet.governance.bundle import public_key_of

    private = Ed25519PrivateKey.generate()
    with _about(key), open(key, "xb", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
        file.write(private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    print(f"The private key is in {key}. The public key:", file=sys.stderr)
    print(public_key_of(private))


@cli.command
def sign(file: Path, /, *, key: Path = KEY_FILE, out: Path | None = None) -> None:
    """Check a bundle and sign it.

    Args:
        file: JSON with version, issuer, policies and approvals.
        key: The private key from `keygen`.
        out: Where the signed bundle goes. By default it replaces the file.
    """
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    from stepfleet.governance import bundle

    with _about(key):
        try:
            private = load_pem_private_key(key.read_bytes(), password=None)
        except ValueError, TypeError:
            private = None
    if not isinstance(private, Ed25519PrivateKey):
        sys.exit(f"error: {key} must be an Ed25519 key in PEM, with no password.")
    with _about(file):
        signed = bundle.sign(file.read_bytes(), private)
    with _about(out := out or file):
        # Cron may be reading the file, and must not see half of it.
        (draft := out.with_name(f".{out.name}.new")).write_bytes(signed)
        draft.replace(out)
    print(f"Signed {out}.", file=sys.stderr)


@cli.command
def verify(file: Path, /, *, public_key: str | None = None) -> None:
    """Check a bundle's signature and rules, and list them.

    Args:
        file: A signed bundle.
        public_key: By default, the setting `policy_bundle.public_key`.
    """
    from stepfleet.governance import bundle

    with _about(file):
        _print_rules(bundle.verify(file.read_bytes(), public_key or _configured_key()))


@cli.command
def show(*, json: JsonFlag = False) -> None:
    """Show the bundle that is in force on the fleet, and how its last refresh went."""
    from stepfleet.governance import bundle
    from stepfleet.store import policy_bundle

    public_key = project.with_store(policy_bundle.signer) or _configured_key()
    status = project.with_store(lambda store: policy_bundle.status(store, public_key))
    in_force = bundle.verify(status.document, public_key) if status.document else None
    if json:
        refreshes = status.model_dump(exclude={"document", "digest", "version"})
        print_json({"bundle": in_force, **refreshes})
        return
    if in_force:
        _print_rules(in_force)
    else:
        print("No bundle has loaded, so tools wait.")
    if not status.checked_at:
        print("The source has not been read. Is `stepfleet cron` running?")
        return
    print(f"Last refresh, {status.checked_at:%F %T} UTC: {printable(status.problem or 'good.')}")
    for fault, count in status.refusals.items():
        print(f"Refused as {fault}: {count}")


@cli.command
def lift() -> None:
    """Take the bundle out of force. First remove [policy_bundle], and restart the services."""
    from stepfleet.store import policy_bundle

    if project.settings().policy_bundle:
        sys.exit("error: remove [policy_bundle] first, or cron would bring the bundle back.")
    lifted = project.with_store(policy_bundle.lift)
    print("Lifted." if lifted else "No bundle was in force.", file=sys.stderr)


def _configured_key() -> str:
    if (configured := project.settings().policy_bundle) is None:
        sys.exit("error: stepfleet.toml has no [policy_bundle], with source and public_key.")
    return configured.public_key


def _print_rules(bundle: Bundle) -> None:
    print(f"Version {bundle.version}, from {printable(bundle.issuer)}")
    rules = [("policy", p.id, p.tools, p.required_scopes, "") for p in bundle.policies]
    rules += [
        ("approval", a.id, a.tools, a.required_scopes, a.when or "") for a in bundle.approvals
    ]
    rows = [(kind, id, ",".join(t), ",".join(s), when) for kind, id, t, s, when in rules]
    print_table(("kind", "id", "tools", "scopes", "when"), rows)


@contextmanager
def _about(path: Path) -> Iterator[None]:
    from stepfleet.governance.bundle import BundleError

    try:
        yield
    except OSError as error:
        sys.exit(f"error: {path}: {error.strerror}.")
    except BundleError as error:
        sys.exit(f"error: {path}: {printable(error.message)}")
