"""The console in Chromium, and the routes that it reads."""

import re
import time

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.model_server import call, script, turn
from tests.support.waiting import until

MARKUP = '<img src=x onerror="document.title=1"><b id="made">bold</b>'
LARGE_ID = 2**60 + 1


@pytest.fixture(scope="module", autouse=True)
def keys(fleet):
    """Made before the browser starts, which takes this thread's event loop."""
    return {
        "reader": fleet.new_key(scopes=["runs:read", "runs:any", "approvals:read"]),
        "approver": fleet.new_key(scopes=["approvals:read", "approvals:decide"]),
        "requester": fleet.new_key(scopes=["runs:write", "approvals:read", "approvals:decide"]),
        "other tenant": fleet.new_key("other"),
    }


def enter(page, key, place=""):
    page.goto(f"/console#key={key}")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    if place:
        expect(page.locator("main:not([inert])")).to_be_visible()
        left = page.locator("main > *").first.element_handle()
        page.goto(f"/console/#/{place}")
        left.wait_for_element_state("hidden")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def status(page):
    return page.locator(".heading .badge")


def step(page, path):
    return page.locator(f'[role=treeitem][title="{path}"]')


def expect_refusals(page, *statuses):
    """Chromium logs each refused request."""
    until(lambda: page.title() and len(page.errors) >= len(statuses))
    assert [int(re.search(r"status of (\d+)", error)[1]) for error in page.errors] == [*statuses]
    page.errors.clear()


def test_a_key_is_needed_and_is_forgotten_at_sign_out(page, fleet):
    page.goto("/")
    page.get_by_label("API key").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("unknown, expired or revoked")
    expect_refusals(page, 401)

    page.get_by_label("API key").fill(f" {fleet.key} ")
    page.get_by_label("Remember").check()
    press(page, "Sign in")
    expect(page.get_by_role("heading", name="Runs", exact=True)).to_be_visible()
    second_tab = page.context.new_page()
    second_tab.goto("/console")
    press(second_tab, "Sign out")
    expect(page.get_by_label("API key")).to_be_visible()
    page.reload()
    expect(page.get_by_label("API key")).to_be_visible()


def test_a_tab_shows_the_tenant_whose_key_it_sends(page, fleet, keys):
    def remember(tab, key):
        tab.get_by_label("API key").fill(key)
        tab.get_by_label("Remember").check()
        press(tab, "Sign in")

    page.goto("/console")
    remember(page, fleet.key)
    expect(page.locator(".caller")).to_have_text("acme")
    second_tab = page.context.new_page()
    second_tab.goto("/console")
    press(second_tab, "Sign out")
    remember(second_tab, keys["other tenant"])
    expect(page.locator(".caller")).to_have_text("other")


def test_a_key_in_a_link_reaches_no_address_and_holds_only_on_loopback(page, fleet, browser):
    enter(page, fleet.key)
    assert fleet.key not in page.url
    assert not any(fleet.key in url.partition("#")[0] for url in page.requested)

    with browser.new_context() as context:
        elsewhere = context.new_page()
        elsewhere.goto(f"http://console.localhost:{fleet.port}/console/#key={fleet.key}")
        expect(elsewhere.get_by_label("API key")).to_be_visible()


def test_a_run_is_tried_and_followed_live(page, fleet):
    enter(page, fleet.key, "agents/helper")
    answer = turn("The order has shipped today", hold="answer", hold_after_words=2)
    page.get_by_label("Input").fill(script(call("lookup", tag="A-1", gate="live"), answer))
    press(page, "Run")
    expect(step(page, "turn-1/call-0")).to_have_class(re.compile("running"))
    expect(status(page)).to_have_text("running")

    fleet.open_gate("live")
    detail = page.locator(".detail")
    expect(detail).to_contain_text("The order")
    expect(detail).not_to_contain_text("shipped today")
    fleet.model.release("answer")
    expect(status(page)).to_have_text("succeeded")
    expect(detail).to_contain_text("The order has shipped today")
    expect(page.locator(".row.running")).to_have_count(0)

    detail.get_by_text("What the model was sent").click()
    expect(detail).to_contain_text("Be helpful.")
    expect(detail).to_contain_text("found A-1")
    expect(page.locator(".stat", has_text="Cost")).to_contain_text("2 calls with no price")


def test_a_lost_stream_goes_on_where_it_stopped(page, fleet):
    run = fleet.run("a draft", "review")
    frames = fleet.http.get(f"/runs/{run['id']}/events", headers={"accept": "text/event-stream"})
    cut_short = frames.text[: len(frames.text) // 2]
    page.route("**/events", lambda route: route.fulfill(body=cut_short))
    enter(page, fleet.key, f"runs/{run['id']}")
    expect(step(page, "checks")).to_have_class(re.compile("succeeded"))
    expect(step(page, "checks").locator(".figure").last).to_have_text("220")
    expect(step(page, "draft").locator(".figure").last).to_have_text("110")
    expect(page.locator(".stat", has_text="Cost")).to_contain_text("$0.0030")
    assert any("events?after=" in url for url in page.requested)


def test_a_run_is_cancelled(page, fleet):
    run_id = fleet.submit(script(call("lookup", tag="x", gate="never"), "done"))
    enter(page, fleet.key, f"runs/{run_id}")
    expect(step(page, "turn-1/call-0")).to_be_visible()
    press(page, "Cancel run")
    press(page, "Cancel the run")
    expect(status(page)).to_have_text("cancelled")
    expect(page.locator(".row.running")).to_have_count(0)
    assert fleet.get(run_id)["status"] == "cancelled"


def test_a_click_is_not_lost_to_a_redraw_between_press_and_release(page, fleet):
    run_id = fleet.submit(script(call("lookup", tag="x", gate="pressed"), "All done."))
    enter(page, fleet.key, f"runs/{run_id}")
    expect(status(page)).to_have_text("running")
    page.get_by_role("button", name="Cancel run").hover()
    page.mouse.down()
    fleet.open_gate("pressed")
    expect(page.locator(".card", has_text="Output").locator("pre")).to_have_text("All done.")
    page.mouse.up()
    expect(page.get_by_role("dialog")).to_be_visible()
    expect(status(page)).to_have_text("succeeded")


def test_a_question_about_a_run_goes_when_its_page_is_left(page, fleet):
    run_id = fleet.submit(script(call("lookup", tag="x", gate="left"), "done"))
    enter(page, fleet.key, f"runs/{run_id}")
    press(page, "Cancel run")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("dialog")).to_have_count(0)
    fleet.open_gate("left")
    assert fleet.result(run_id)["status"] == "succeeded"


def test_a_run_with_a_failed_step_is_retried(page, fleet):
    first = fleet.run(script(call("pay", fails_until="bank"), "{results}"))
    enter(page, fleet.key, f"runs/{first['id']}")
    step(page, "turn-1/call-0").click()
    expect(page.locator(".detail")).to_contain_text("The bank is down.")
    fleet.open_gate("bank")
    press(page, "Retry")
    press(page, "Start the retry")
    expect(page.locator(".facts")).to_contain_text("Retry of")
    expect(page.locator(".card", has_text="Output").locator("pre")).to_contain_text("paid")


def test_calls_are_approved_with_edits_and_denied(page, fleet, keys):
    def ask(order_id):
        run_id = fleet.submit(script(call("refund", order_id=order_id, amount=80), "ok"), "support")
        return fleet.wait_for_status(run_id, "waiting")["id"]

    edited = ask(LARGE_ID)
    enter(page, keys["approver"])
    expect(page.locator("nav a")).to_have_text(["Approvals1", "API"])
    expect(page.locator(".approval")).to_contain_text(str(LARGE_ID))
    press(page, "Edit arguments")
    editor = page.get_by_label("Arguments")
    wanted = editor.input_value().replace('"amount": 80', '"amount": 50')
    editor.fill("{")
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("not JSON")
    editor.fill(wanted)

    denied = ask(7)
    expect(page.get_by_role("button", name="Show new approvals")).to_be_visible()
    press(page, "Approve")
    assert fleet.result(edited)["status"] == "succeeded"
    assert [(e["order_id"], e["amount"]) for e in fleet.ledger(tool="refund")] == [(LARGE_ID, 50)]

    enter(page, fleet.key, f"runs/{denied}")
    expect(step(page, "turn-1/call-0")).to_have_class(re.compile("waiting"))
    page.get_by_label("Note").fill("Too much")
    page.get_by_label("Note").press("Enter")
    press(page, "Deny")
    expect(status(page)).to_have_text("succeeded")
    expect(page.locator(".facts")).to_contain_text("refund denied by key")
    [decided] = fleet.http.get(f"/approvals?run_id={denied}").json()["items"]
    assert (decided["status"], decided["note"]) == ("denied", "Too much")


def test_a_call_of_the_viewers_own_run_can_only_be_denied(page, fleet, keys):
    body = {"agent": "support", "input": script(call("refund", order_id=3, amount=1), "ok")}
    with fleet.client(keys["requester"]) as own:
        run_id = own.post("/runs", json=body).json()["id"]
    fleet.wait_for_status(run_id, "waiting")
    enter(page, keys["requester"], "approvals")
    expect(page.locator(".approval button")).to_have_text(["Deny"])
    expect(page.locator(".approval")).to_contain_text("approvals:own")
    press(page, "Deny")
    assert fleet.result(run_id)["approvals"][0]["status"] == "denied"


def test_a_double_click_decides_one_approval(page, fleet):
    calls = [call("refund", order_id=number, amount=1) for number in (1, 2)]
    run_ids = [fleet.submit(script(each, "ok"), "support") for each in calls]
    for run_id in run_ids:
        fleet.wait_for_status(run_id, "waiting")
    enter(page, fleet.key, "approvals")
    page.clock.install()
    page.clock.pause_at(time.time() + 60)
    deny = page.get_by_role("button", name="Deny")
    deny.first.hover()
    for _ in range(2):
        page.mouse.down()
        page.mouse.up()
        expect(deny).to_have_count(1)
    page.clock.resume()
    press(page, "Approve")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    decided = [fleet.http.get(f"/approvals?run_id={id}").json()["items"][0] for id in run_ids]
    assert sorted(each["status"] for each in decided) == ["approved", "denied"]


def test_a_late_poll_does_not_bring_a_decided_approval_back(page, fleet):
    run_id = fleet.submit(script(call("refund", order_id=4, amount=1), "ok"), "support")
    fleet.wait_for_status(run_id, "waiting")
    enter(page, fleet.key, "approvals")
    stale, held = fleet.http.get("/approvals?status=pending").text, []
    listing = "**/approvals?status=pending&limit=25"
    page.route(listing, lambda route: held.append(route))
    until(lambda: page.title() and held)
    press(page, "Deny")
    until(lambda: page.title() and len(held) == 2)
    held[1].continue_()
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    held[0].fulfill(body=stale)
    until(lambda: page.title() and len(held) == 3)  # the next poll, so the late one has been read
    expect(page.locator(".approval")).to_have_count(0)


def test_a_failure_shows_on_its_groups_and_a_fallback_does_not(page, fleet):
    enter(page, fleet.key, f"runs/{fleet.run('spoilt', 'review')['id']}")
    expect(page.locator(".row.failed b")).to_have_text(["draft", "model"])
    enter(page, fleet.key, f"runs/{fleet.run('hi', 'backed-up')['id']}")
    expect(step(page, "ask/model")).to_have_class(re.compile("failed"))
    expect(step(page, "ask")).to_have_class(re.compile("succeeded"))
    expect(page.get_by_role("button", name="Retry")).to_have_count(0)


def test_a_run_under_way_shows_how_many_branches_have_ended(page, fleet):
    run = fleet.run("a draft", "review")
    frames = fleet.http.get(f"/runs/{run['id']}/events", headers={"accept": "text/event-stream"})
    so_far = frames.text[: frames.text.rindex("composition.branch_complete")].rpartition("\n\n")[0]
    page.route("**/events", lambda route: route.fulfill(body=so_far + "\n\n"))
    page.route("**/events?*", lambda route: None)
    enter(page, fleet.key, f"runs/{run['id']}")
    expect(page.locator(".timeline header")).to_contain_text("1 of 2 branches")


def test_markup_from_users_models_and_tools_stays_text(page, fleet):
    run = fleet.run(script(call("lookup", tag=MARKUP), MARKUP), metadata={MARKUP: MARKUP})
    enter(page, fleet.key)
    page.get_by_text(MARKUP).click()
    expect(page.locator(".facts")).to_contain_text(run["id"])
    page.get_by_text("What the model was sent").click()
    expect(page.locator(".detail")).to_contain_text(f"found {MARKUP}")
    expect(page.locator("main img, #made")).to_have_count(0)

    refusal = "() => { try { document.body.innerHTML = '' } catch (error) { return error.name } }"
    assert page.evaluate(refusal) == "TypeError"
    until(lambda: page.title() and page.errors)
    assert "TrustedHTML" in page.errors.pop()


def test_a_thousand_shards_are_few_rows_and_the_failed_one_is_found(page, fleet):
    run = fleet.run("1000", "shards")
    enter(page, fleet.key, f"runs/{run['id']}")
    expect(page.locator(".timeline header")).to_contain_text("1,000 rows")
    assert page.get_by_role("treeitem").count() <= 40
    page.get_by_role("tree").scroll_into_view_if_needed()
    page.get_by_role("tree").evaluate("tree => tree.scrollTop = tree.scrollHeight")
    expect(step(page, "shard-999")).to_be_in_viewport()

    page.get_by_label("Find a step").fill("shard-42")
    expect(page.get_by_role("treeitem")).to_have_count(11)
    page.get_by_label("Find a step").clear()
    page.get_by_label("Failures").check()
    expect(page.get_by_role("treeitem")).to_have_count(1)
    page.get_by_role("tree").press("ArrowDown")
    expect(page.locator(".detail")).to_contain_text("This shard is spoilt.")
    expect(page.get_by_text("What the model was sent")).to_be_visible()


def test_the_list_filters_pages_and_keeps_up(page, fleet, keys):
    for number in range(51):
        fleet.run(f"draft {number}", "review", thread_id="long")
    enter(page, keys["reader"])
    page.get_by_label("Thread").fill("long")
    page.get_by_label("Thread").press("Enter")
    expect(page).to_have_url(re.compile("thread=long"))
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(rows).to_have_count(1)

    page.get_by_role("link", name="Running").click()
    expect(page.get_by_text("No run matches")).to_be_visible()
    fleet.submit(script(call("lookup", tag="x", gate="listed"), "done"), thread_id="long")
    rows.first.click()
    expect(status(page)).to_have_text("running")
    expect(page.get_by_role("button", name="Cancel run")).to_have_count(0)
    fleet.open_gate("listed")


def test_an_agent_is_drawn_as_a_graph(page, fleet):
    enter(page, fleet.key, "agents")
    page.get_by_role("link", name="review").click()
    nodes = page.locator(".graph .node")
    expect(nodes.locator(".title")).to_have_text(["draft", "legal", "style"])
    draft, legal, style = [node.bounding_box() for node in nodes.all()]
    assert draft["y"] < legal["y"] == style["y"]
    assert legal["x"] + legal["width"] < style["x"]
    nodes.last.click()
    expect(page.get_by_text("Summarise.")).to_be_visible()


def test_only_the_operator_sees_the_whole_fleet(page, fleet, keys):
    fleet.run("hi")
    enter(page, fleet.key, "fleet")
    expect(page.locator("td.name")).to_have_text(["cron", "gateway", "worker"])
    expect(page.get_by_role("img", name="Redis memory")).to_be_visible()
    assert page.locator(".plot rect.succeeded").count() > 0
    assert fleet.http.get("/fleet").json()["samples"]

    for name in ("reader", "other tenant"):
        with fleet.client(keys[name]) as client:
            shown = client.get("/fleet").json()
        assert (shown["fleet"], shown["samples"], shown["has_workers"]) == (None, None, True)
    assert set(shown["tenant"]["runs"].values()) == {0}
    enter(page, keys["other tenant"], "fleet")
    expect(page.get_by_text("operator_tenant")).to_be_visible()


def test_the_api_reference_needs_no_key_and_no_other_host(page, fleet):
    page.goto("/docs")
    expect(page.get_by_role("heading")).to_contain_text(["OpenAI", "A2A", "MCP"])
    page.get_by_text("Submit Run").click()
    expect(page.get_by_text("The conversation that the run continues")).to_be_visible()
    page.evaluate("document.querySelectorAll('.operation').forEach(each => each.open = true)")
    expect(page.locator(".operation > .stack:empty")).to_have_count(0)
    policy = httpx.get(f"{fleet.url}/console/").headers["content-security-policy"]
    assert "default-src 'none'; script-src 'self';" in policy


@pytest.mark.parametrize("place", ["runs", "approvals?status=all", "agents/review", "fleet", "api"])
def test_a_page_fits_a_phone(page, fleet, place):
    page.set_viewport_size({"width": 360, "height": 740})
    enter(page, fleet.key, place)
    title = re.match("[a-z]+", place)[0]
    expect(page.locator("h1")).to_contain_text(title, ignore_case=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
