"""Runs users' handlers away from the loop that renews the leases, which they could block."""

import asyncio
import logging
import re
from typing import Any

from stepfleet.engine.runtime import Runtime
from stepfleet.errors import ToolError, as_text
from stepfleet.jobs import ERROR_CODE, Consumer, Job
from stepfleet.service import LoopThread
from stepfleet.tools.results import as_failure, as_result

logger = logging.getLogger(__name__)


class Handlers:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._loop = LoopThread("handlers").loop

    def start(self, consumer: Consumer, job: Job) -> asyncio.Future[dict[str, Any]]:
        """Gives the result's fields, whatever the handler does. Cancelling stops an async one."""
        work = asyncio.run_coroutine_threadsafe(self._run(consumer, job), self._loop)
        return asyncio.wrap_future(work)

    async def _run(self, consumer: Consumer, job: Job) -> dict[str, Any]:
        try:
            result = as_result(await self._runtime.invoke(consumer.handler, job))
        except ToolError as error:
            return failure(error.code, error.message)
        except BaseException as error:
            if not job.closed.is_set():
                logger.warning("The handler raised in job %s.", job.job_id, exc_info=True)
            result = as_failure(error, bool(consumer.idempotent))
        if result.error:
            return failure(result.error, result.content.removeprefix(f"[{result.error}] "))
        return {"content": result.content}


def failure(code: str, reason: str) -> dict[str, Any]:
    if not re.fullmatch(ERROR_CODE, str(code)):  # the gateway would refuse the whole result
        code, reason = "provider_error", f"{code}: {reason}"
    return {"content": as_text(reason), "is_error": True, "code": str(code)}
