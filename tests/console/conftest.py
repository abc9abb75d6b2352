import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from stepfleet_consumers.browser.chromium import PROGRAMS
from tests.support.fleet import Fleet, manifest

SUPPORT = manifest(
    "support",
    tools=["refund"],
    approvals=[{"id": "refunds", "tools": ["refund"], "description": "A person checks refunds."}],
)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    options = {"app": "console", "manifests": [SUPPORT], "operator_tenant": "acme"}
    with Fleet(tmp_path_factory.mktemp("fleet"), **options) as fleet:
        yield fleet.start(cron=True)


# For one module only: while Playwright is open, its thread can run no other event loop.
@pytest.fixture(scope="module")
def browser(fleet):
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        program = next(filter(None, map(shutil.which, PROGRAMS)))
        yield playwright.chromium.launch(
            executable_path=program, chromium_sandbox=os.geteuid() != 0
        )


@pytest.fixture
def page(fleet, browser):
    """Fails its test on any error in the browser's console, and on a request to another host."""
    context = browser.new_context(base_url=fleet.url, locale="en-US")
    page = context.new_page()
    page.errors, page.requested = [], []
    page.on("console", lambda said: said.type == "error" and page.errors.append(said.text))
    page.on("pageerror", lambda error: page.errors.append(error.stack))
    page.on("request", lambda request: page.requested.append(request.url))
    yield page
    context.close()
    assert page.errors == []
    assert [url for url in page.requested if not url.startswith(f"{fleet.url}/")] == []
