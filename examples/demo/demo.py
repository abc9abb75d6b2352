"""Kills a worker in the middle of a run, and shows that nothing is lost or done twice."""

import argparse
import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from dotenv import dotenv_values
from receiver import webhook_receiver

from stepfleet.client import Client
from stepfleet_cli.terminal import one_line

LEASE_SECONDS = 3
REQUEST = "Please refund order A-1001."


def settings_for(args):
    lines = [f"lease_seconds = {LEASE_SECONDS}", 'outbound.allow_hosts = ["127.0.0.1"]']
    if not args.model:
        return [*lines, 'default_model = "scripted"']
    lines += [f"default_model = {json.dumps(f'demo/{args.model}')}", "[providers.demo]"]
    lines += ['kind = "openai-chat"', f"base_url = {json.dumps(args.base_url)}"]
    return lines + ([f"api_key_env = {json.dumps(args.key_env)}"] if args.key_env else [])


@contextmanager
def fleet(folder):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = str(unused.getsockname()[1])
    command = [sys.executable, "-m", "stepfleet_cli", "dev", "--workers", "2", "--port", port]
    env_file, log = folder / ".stepfleet/dev.env", folder / "fleet.log"
    with log.open("w") as output:
        dev = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    try:
        while not env_file.exists():
            if dev.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.05)
        env = dotenv_values(env_file)
        yield env["STEPFLEET_URL"], env["STEPFLEET_API_KEY"]
    finally:
        dev.terminate()
        dev.wait()


def ledger(folder):
    path = folder / "ledger.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


async def submit_and_watch(folder, url, key):
    async with Client(url, key) as client:
        secret = (await client.request("GET", "/webhooks/secret"))["secret"]
        async with webhook_receiver(secret) as (hook, verified):
            body = {"agent": "support", "input": REQUEST, "webhook": {"url": hook}}
            run_id = (await client.request("POST", "/runs", body))["id"]
            print(f"Submitted {run_id}\n")
            recorded, killed = await watch_a_run(folder, client, run_id)
            event = await asyncio.wait_for(verified.get(), 60)
            print(f"  >> the webhook {event['type']} arrived, and its signature is verified")
        return await client.get(run_id), recorded, killed


async def watch_a_run(folder, client, run_id):
    recorded, killed, parked = Counter(), False, False
    async for event in client.stream(run_id):
        if event.type == "stream.llm_end":
            print(f"  {event.path:14} the model answered")
        elif event.type == "job.dispatched":
            print(f"  >> {event.data['tool']} went to the queue {event.data['binding']}, as a job")
        elif event.type == "run.waiting":
            parked = True
            print("  >> the run is parked, and holds no worker")
        elif event.type == "run.resumed":
            how = "the job's result woke the run" if parked else "another worker took the run"
            print(f"  >> {how}; its log was replayed")
            parked = False
        elif event.type == "stream.tool_end":
            tool = event.data["tool"]
            print(f"  {event.path:14} {one_line(tool + ' -> ' + event.data['content'])}")
            if event.data["error"] != "invalid_arguments":
                recorded[tool] += 1
            if tool == "refund" and recorded[tool] and not killed:
                os.kill(killed := ledger(folder)[-1]["pid"], signal.SIGKILL)
                print(f"  >> kill -9 {killed}: the worker is dead; its lease is {LEASE_SECONDS} s")
    return recorded, killed


def main():
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--model", help="a real model, such as qwen3; by default a scripted one")
    parser.add_argument("--base-url", default="http://127.0.0.1:11434/v1", help="its server")
    parser.add_argument("--key-env", help="the environment variable that holds its API key")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(shutil.copytree(Path(__file__).parent, Path(temporary, "demo")))
        (folder / "stepfleet.toml").write_text("\n".join(settings_for(args)))
        print("Starting Redis, a gateway, two workers, a consumer and cron.")
        print(f"Model: {args.model or 'scripted (a stand-in that needs no key)'}")
        with fleet(folder) as (url, key):
            run, recorded, killed = asyncio.run(submit_and_watch(folder, url, key))
        ran = Counter(entry["tool"] for entry in ledger(folder))

    print(
        f"\nThe run {run.status}: {one_line(run.error.message if run.error else run.output, 400)}"
    )
    print("The tools' own ledger:", ", ".join(f"{t} ran {n}x" for t, n in ran.items()) or "empty")
    if run.status != "succeeded" or ran != recorded:
        sys.exit("The demo did not go as it should.")
    print("No step was repeated." if killed else "The model made no refund, so nothing was killed.")


if __name__ == "__main__":
    main()
