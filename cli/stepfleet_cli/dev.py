"""`stepfleet dev`."""

from typing import Annotated

from cyclopts import Parameter, validators


def dev(
    *,
    port: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=65535))] = 8000,
    workers: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 1,
    reload: bool = True,
) -> None:
    """Run a whole fleet on this machine, with its own Redis. Data stays in .stepfleet/.

    Args:
        port: The gateway's port, on loopback.
        workers: How many workers to start.
        reload: Restart the services when the app's code, stepfleet.toml or .env changes.
    """
    import asyncio

    from stepfleet_cli.dev_fleet import run_fleet

    asyncio.run(run_fleet(port, workers, reload=reload))
