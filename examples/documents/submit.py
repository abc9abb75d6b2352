"""Submits contracts to a running fleet, shows the progress, and prints one JSON row for each.

Run `stepfleet dev` in this folder first. With no files, it sends 500 made-up contracts.
"""

import argparse
import asyncio
import json
import os
import sys
from pathlib import Path

from dotenv import dotenv_values

from stepfleet.client import Client


def samples():
    for n in range(500):
        terms = f"Supplier {n}, for ${1000 + n} a year, until 2030-{n % 12 + 1:02}-01"
        yield {"name": f"sample-{n}.txt", "text": f"This agreement is made with {terms}."}


async def main(args):
    files = [{"name": f.name, "text": f.read_text("utf-8-sig")} for f in args.files]
    files = files or list(samples())
    env = dotenv_values(".stepfleet/dev.env") | os.environ
    async with Client(env["STEPFLEET_URL"], env["STEPFLEET_API_KEY"]) as client:
        if args.retry:
            body = {"limits": {"max_cost_usd": args.max_cost}} if args.max_cost else {}
            run_id = (await client.request("POST", f"/runs/{args.retry}/retry", body))["id"]
        else:
            options = {"priority": "batch", "webhook": args.webhook and {"url": args.webhook}}
            run_id = (await client.submit("contracts", json.dumps(files), **options)).id
        done = 0
        async for event in client.stream(run_id):
            if event.type == "composition.branch_complete":
                done += 1
                print(f"\r{run_id}: {done} of {len(files)}", end="", file=sys.stderr)
        run = await client.get(run_id)
    spent = f"{run.usage.model_calls} model calls and ${run.usage.cost_usd or 0:.2f}"
    print(f"\n{run.status}, after {spent}", file=sys.stderr)
    if run.status != "succeeded":
        sys.exit(run.error.message if run.error else 1)
    for file, row in zip(files, run.output, strict=True):
        print(json.dumps({"name": file["name"], **row}))
    if failed := sum("error" in row for row in run.output):
        sys.exit(f"{failed} failed. To pay for those alone, add --retry {run_id}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--webhook", metavar="URL", help="told when the run ends")
    parser.add_argument("--retry", metavar="RUN", help="redo what failed in that run")
    parser.add_argument("--max-cost", type=float, metavar="USD", help="with --retry, a new cap")
    asyncio.run(main(parser.parse_args()))
