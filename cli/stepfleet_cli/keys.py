"""`stepfleet keys`."""

import sys

from cyclopts import App

from stepfleet_cli import project
from stepfleet_cli.terminal import JsonFlag, print_json, print_table

cli = App(name="keys", help="Make, list and revoke API keys.")


@cli.command
def create(*, tenant: str, scopes: str, subject: str | None = None) -> None:
    """Print a new key. It cannot be shown again.

    Args:
        tenant: The tenant whose data the key reaches.
        scopes: Separated by commas, such as runs:write,runs:read. `*` is all.
        subject: Who the caller is. Keys with one subject own the same runs.
    """
    from stepfleet.store import api_keys

    names = scopes.replace(",", " ").split()
    if not names:
        sys.exit("error: --scopes needs at least one scope, such as runs:write.")
    print(project.with_store(lambda store: api_keys.create(store, tenant, names, subject)))


@cli.command(name="list")
def list_keys(*, json: JsonFlag = False) -> None:
    """List the keys, without their secrets."""
    from stepfleet.store import api_keys

    keys = project.with_store(api_keys.list_all)
    if json:
        print_json(keys)
    else:
        rows = [(k.id, k.tenant, k.subject, ",".join(k.scopes), k.created_at.date()) for k in keys]
        print_table(("id", "tenant", "subject", "scopes", "created"), rows)


@cli.command
def revoke(key_id: str, /) -> None:
    """Revoke a key. Gateways refuse it within a second.

    Args:
        key_id: The id that `keys list` shows.
    """
    from stepfleet.store import api_keys

    if not project.with_store(lambda store: api_keys.revoke(store, key_id)):
        sys.exit("error: no key has this id. `stepfleet keys list` shows the ids.")
    print("Revoked.", file=sys.stderr)
