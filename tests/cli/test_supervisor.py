import asyncio
import os

from stepfleet_cli.supervisor import Supervised


async def test_a_service_is_started_again_though_a_child_of_it_holds_its_output(tmp_path):
    # The child ends by itself once the test is over.
    starts = tmp_path / "starts"
    starts.touch()
    script = 'echo >> "$0"; (while [ -e "$0" ]; do sleep 0.1; done) &'
    service = Supervised("worker", ["sh", "-c", script, str(starts)], os.environ)
    service.restart_from_now_on()
    try:
        async with asyncio.timeout(10):
            while len(starts.read_text()) < 2:
                await asyncio.sleep(0.05)
    finally:
        starts.unlink()
        await service.stop()
        while len(asyncio.all_tasks()) > 1:  # the children's output is relayed until they end
            await asyncio.sleep(0.05)
