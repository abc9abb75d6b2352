// One run, live.

import { list, path, request } from "../api.js";
import { h, throttled, view } from "../dom.js";
import { cost, count, moment, plural, runTime } from "../format.js";
import { follow, poll, showTrouble } from "../live.js";
import { approvalCards } from "../parts/approval.js";
import { message, stepDetail } from "../parts/step-detail.js";
import { Steps } from "../parts/steps.js";
import { timeline } from "../parts/timeline.js";
import {
  address,
  badge,
  card,
  confirm,
  heading,
  notice,
  runLink,
  stat,
  text,
} from "../parts/widgets.js";
import { session } from "../session.js";

const MOST_LISTED = 10;

export async function runPage({ id, signal }) {
  const steps = new Steps();
  const detail = stepDetail(id, signal);
  let chosen = null;
  let run = null;
  const chart = timeline(steps, (step) => detail.show((chosen = step)));
  const approvals = approvalCards(load);
  const head = view(".stack", (state) => drawHead(state, load));
  const figures = view(".stats", drawFigures);
  const output = view("section.card", ({ output, status }) => [
    h("h2", status === "succeeded" || output == null ? "Output" : "Output so far"),
    output == null ? h("p.muted", run.ended_at ? "None." : "The run has not ended.") : text(output),
  ]);

  const draw = throttled(150, () => {
    chart.draw();
    detail.show(chosen ?? steps.latestCall);
    head.show({ ...run, output: null, usage: null, hasFailures: steps.root?.hasLastingFailure });
    figures.show({ ...run.usage, took: runTime(run) });
    output.show({ output: run.output, status: run.status, ended: run.ended_at });
  });

  async function load() {
    const latest = await request(path`runs/${id}`, { signal });
    if (!run?.ended_at) run = latest; // answers may cross
    draw();
    const asks = !run.ended_at && session.has("approvals:read");
    const pending =
      asks &&
      (await list("approvals", {
        query: { run_id: id, status: "pending" },
        most: MOST_LISTED,
        signal,
      }));
    approvals.show(pending && !run.ended_at ? pending.items.reverse() : []);
    return !run.ended_at;
  }

  const [{ input }] = await Promise.all([
    request(path`runs/${id}/input`, { signal }),
    poll(signal, 1000, load),
  ]);
  const reload = throttled(500, () => load().catch(showTrouble));
  follow(id, signal, (events) => {
    for (const event of events) steps.take(event);
    draw();
    if (!run.ended_at) reload();
  });

  const asked = Array.isArray(input)
    ? input.map(message)
    : input == null
      ? h("p.muted", "None.")
      : text(input);
  const metadata =
    Object.keys(run.metadata).length > 0 &&
    h("details", h("summary", "Metadata"), text(run.metadata));
  return [
    head.element,
    figures.element,
    approvals.element,
    h(
      ".split",
      h(".stack", chart.element, h(".pair", card("Input", asked, metadata), output.element)),
      detail.element,
    ),
  ];
}

function drawHead(run, reload) {
  const mayWrite = session.has("runs:write");
  const mayRetry = run.ended_at && (run.status !== "succeeded" || run.hasFailures);
  const facts = [
    h("span.mono", run.id),
    `Submitted ${moment(run.created_at)}`,
    run.agent_version && `Version ${run.agent_version}`,
    run.priority === "batch" && "Batch",
    run.thread_id && [
      "Thread ",
      h("a", { href: address(["runs"], { thread: run.thread_id }) }, run.thread_id),
    ],
    run.retry_of && ["Retry of ", runLink(run.retry_of)],
    ...run.approvals
      .slice(0, MOST_LISTED)
      .map(({ tool, status, approver }) => `${tool} ${status}${approver ? ` by ${approver}` : ""}`),
  ];
  const waits = run.waiting_on.map(({ type, tool, until }) =>
    [type, tool && `for ${tool}`, until && `until ${moment(until)}`].filter(Boolean).join(" "),
  );
  return [
    heading(
      [h("a.muted", { href: "#/runs" }, "Runs"), h("span.muted", " / "), run.agent],
      badge(run.status),
      mayWrite &&
        !run.ended_at &&
        h("button.danger", { onclick: () => cancel(run, reload) }, "Cancel run"),
      mayWrite && mayRetry && h("button.primary", { onclick: () => retry(run) }, "Retry"),
    ),
    h(
      ".facts",
      facts.filter(Boolean).map((fact) => h("span", fact)),
    ),
    run.error &&
      notice(
        "failed",
        h("b", run.error.code),
        " ",
        run.error.message,
        run.error.path && [" At ", h("code", run.error.path)],
      ),
    waits.length > 0 &&
      notice("waiting", h("b", "Waiting: "), [...new Set(waits)].slice(0, MOST_LISTED).join("; ")),
    run.unknown_outcomes
      .slice(0, MOST_LISTED)
      .map(({ tool, path }) =>
        notice(
          "waiting",
          h("b", "Outcome unknown: "),
          `${tool} may or may not have had its effect. At `,
          h("code", path),
        ),
      ),
  ];
}

function drawFigures(usage) {
  return [
    stat("Time", usage.took),
    stat("Model calls", count(usage.model_calls)),
    stat("Tool calls", count(usage.tool_calls)),
    stat(
      "Tokens in",
      count(usage.input_tokens),
      usage.cache_read_tokens > 0 && `${count(usage.cache_read_tokens)} from cache`,
    ),
    stat("Tokens out", count(usage.output_tokens)),
    stat(
      "Cost",
      cost(usage.cost_usd),
      usage.unpriced_calls > 0 && `${plural(usage.unpriced_calls, "call")} with no price`,
    ),
  ];
}

function cancel(run, reload) {
  const send = () => request(path`runs/${run.id}/cancel`, { body: {} }).then(reload);
  confirm(
    "Cancel this run?",
    "Cancel the run",
    send,
    h("p", "Nothing new will start. What its tools have done stays done."),
  );
}

function retry(run) {
  async function send(fields) {
    const made = await request(path`runs/${run.id}/retry`, {
      body: { redo: fields.getAll("redo") },
    });
    location.hash = address(["runs", made.id]);
  }
  const choice = ({ tool, path }) =>
    h(
      "label.check",
      h("input", { type: "checkbox", name: "redo", value: path }),
      `Call ${tool} again (${path}), though it may have had its effect`,
    );
  confirm(
    "Retry this run?",
    "Start the retry",
    send,
    h("p", "A new run reuses the steps that succeeded, and does the others again."),
    run.unknown_outcomes.map(choice),
  );
}
