import asyncio
import sys

import pytest

from stepfleet.service import LoopThread


def test_the_runs_loop_outlives_a_task_that_calls_exit():
    async def exits():
        sys.exit(1)

    async def tool():
        with pytest.raises(SystemExit):
            await asyncio.create_task(exits())
        return "alive"

    assert asyncio.run_coroutine_threadsafe(tool(), LoopThread("test").loop).result(20) == "alive"
