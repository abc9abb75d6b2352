import json
import re
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

from examples.documents.app import terms_in
from tests.support.fleet import ROOT
from tests.support.provider_formats import Says
from tests.support.provider_server import Fails, ProviderServer
from tests.support.receiver import ALLOW_LOOPBACK, Receiver
from tests.support.waiting import until

CONCURRENCY = 20


class Reader(ProviderServer):
    """Turns every tenth contract away once, and hangs on those from `stops_at` on."""

    def __init__(self):
        super().__init__()
        self.broken, self.stops_at = {7, 250, 499}, 150
        self.asked, self.answered, self.hanging = Counter(), Counter(), set()

    async def _answer(self, request):
        text = (await request.json())["messages"][-1]["content"]
        n = int(re.search(r"sample-(\d+)", text)[1])
        self.asked[n] += 1
        if n >= self.stops_at:
            self.hanging.add(n)
            reply = Says("", delay=600)
        elif n in self.broken:
            reply = Fails(400, "Unreadable")
        elif n % 10 == 0 and self.asked[n] == 1:
            reply = Fails(429, "Slow down", {"retry-after": "0"})
        else:
            self.answered[n] += 1
            reply = Says(terms_in(text))
        self.model("test", reply, id="reader")
        return await super()._answer(request)


def test_500_contracts_under_rate_limits_a_killed_worker_and_a_redis_restart(make_fleet):
    with ExitStack() as stack:
        provider, receiver = Reader(), stack.enter_context(Receiver())
        stack.callback(provider.stop)
        fleet = make_fleet(
            providers={"test": provider.provider("openai-chat")},
            models={"reader": "test/reader"},
            prices={"test/reader": {"input": 3, "output": 15}},
            outbound=ALLOW_LOOPBACK,
            lease_seconds=4,
        )
        fleet.settings["app"] = "examples.documents.app"
        fleet.start()

        def submit(*arguments):
            command = [sys.executable, ROOT / "examples/documents/submit.py", *arguments]
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = subprocess.Popen(command, env=fleet.environment(), **options)
            stack.callback(process.kill)
            return process

        first = submit("--webhook", receiver.url)
        until(lambda: len(provider.hanging) == CONCURRENCY, what="every lane to be busy")
        fleet.workers[0].kill()
        provider.stops_at = 500
        fleet.add_worker()
        until(lambda: len(provider.answered) > 250, what="progress")
        fleet.redis.kill()
        fleet.redis.start()

        printed, progress = first.communicate(timeout=100)
        rows = [json.loads(line) for line in printed.splitlines()]
        assert "500 of 500" in progress, progress
        assert {n for n, row in enumerate(rows) if "error" in row} == provider.broken
        assert [provider.answered[n] for n in range(8, 100)] == [1] * 92
        # Only calls in flight are made again, and only if the restart cost the worker its lease.
        paid = provider.answered.copy()
        assert paid.total() <= 497 + CONCURRENCY
        assert provider.asked[10] == 2
        [hook] = {each.headers["webhook-id"]: each.json for each in receiver.wait_for()}.values()
        assert (hook["type"], len(hook["data"]["output"])) == ("run.succeeded", 500)

        provider.broken = set()
        printed, progress = submit("--retry", hook["data"]["id"]).communicate(timeout=100)
        assert "succeeded, after 3 model calls" in progress
        fees = [json.loads(line)["yearly_fee_usd"] for line in printed.splitlines()]
        assert fees == list(range(1000, 1500))
        assert provider.answered - paid == Counter([7, 250, 499])
        until(lambda: receiver.requests[-1].json["data"]["retry_of"], what="the retry's webhook")
