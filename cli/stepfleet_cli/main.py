"""The list of commands."""

import io
import os
import sys

from cyclopts import App, CycloptsError, Group

from stepfleet_cli import (
    approvals,
    bundle,
    dev,
    doctor,
    init,
    keys,
    manifests,
    run,
    runs,
    services,
    usage_errors,
    webhooks,
)

START = Group("Start", sort_key=0)
OPERATE = Group("Operate", sort_key=1)
SERVICES = Group("Services", sort_key=2)


def _version() -> str:
    from importlib.metadata import version

    return version("stepfleet")


cli = App(
    name="stepfleet", help="A runtime for LLM agents that must not lose work.", version=_version
)
for command in (init.init, dev.dev, run.run, manifests.validate, manifests.apply):
    cli.command(command, group=START)
for commands in (runs.cli, approvals.cli, keys.cli, manifests.cli, webhooks.cli, bundle.cli):
    commands.group = OPERATE
    cli.command(commands)
for check in (doctor.doctor, services.health):
    cli.command(check, group=OPERATE)
for service in (services.gateway, services.worker, services.consumer, services.cron):
    cli.command(service, group=SERVICES)
for tool_service in (services.sandbox, services.browser):
    cli.command(tool_service, group=SERVICES)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale's encoding may not hold an answer
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    usage_errors.require_utf8(sys.argv[1:])
    try:
        cli(sys.argv[1:], print_error=False, exit_on_error=False)
    except CycloptsError as error:
        print(usage_errors.explain(error), file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:  # as after `| head`. The flush at exit must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except Exception as error:
        from stepfleet.errors import StepfleetError
        from stepfleet_cli.terminal import printable

        if not isinstance(error, StepfleetError):
            raise
        sys.exit(f"error: {printable(str(error))}")
