"""Holds what a runner raises outside any step to the guardrails. The engine sees to the rest."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from stepfleet.engine.context import SCRUB_ERRORS, Context
from stepfleet.errors import ConfigError, RunError

logger = logging.getLogger(__name__)


@contextmanager
def scrubbing_errors(ctx: Context) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        if not (scrub := ctx.inherited.get(SCRUB_ERRORS)):
            raise
        if isinstance(error, ConfigError):  # it keeps its class, which no branch collects
            raise ConfigError(scrub(error.message), error.code) from error
        if not isinstance(error, RunError):
            trace = scrub(traceback.format_exc().rstrip())
            logger.warning("Run %s raised outside any step.\n%s", ctx.run.id, trace)
        raise RunError(**ctx.failure_of(error)) from error
