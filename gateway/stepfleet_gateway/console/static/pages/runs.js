// The list of runs. Its filters are in the address, so a view can be shared.

import { list } from "../api.js";
import { h, view } from "../dom.js";
import { cost, moment, runTime, short } from "../format.js";
import { poll } from "../live.js";
import { address, badge, empty, heading, runLink, table, tabs } from "../parts/widgets.js";

const STATUSES = {
  "": "All",
  running: "Running",
  waiting: "Waiting",
  queued: "Queued",
  failed: "Failed",
  succeeded: "Succeeded",
  cancelled: "Cancelled",
};
const HOURS = { "": "Any time", 1: "Last hour", 24: "Last 24 hours", 168: "Last 7 days" };
const COLUMNS = {
  Status: "fit",
  Agent: "fit.name",
  Run: "fit.wide",
  Result: "clip.wide",
  Tokens: "number.wide",
  Cost: "number.wide",
  Took: "number.roomy",
  Submitted: "number",
};
const PAGE = 50;

export async function runsPage({ query, signal }) {
  const { cursor, ...filters } = query;
  const changed = (changes) => address(["runs"], { ...filters, ...changes });

  const results = view(".results", ({ items, next }) => {
    if (!items.length && Object.keys(query).length) {
      return empty(
        "No run matches",
        "Agents and threads are matched by their whole name.",
        h("a.button", { href: "#/runs" }, "Clear filters"),
      );
    }
    if (!items.length)
      return empty(
        "No runs yet",
        "They appear here as they are submitted.",
        h("a.button.primary", { href: "#/agents" }, "Try an agent"),
      );
    return [
      h(".card.flush.runs", { onclick: openRow }, table(COLUMNS, items.map(row))),
      h(
        ".buttons",
        cursor && h("a.button", { href: changed({}) }, "Newest"),
        next && h("a.button", { href: changed({ cursor: next }) }, "Older"),
      ),
    ];
  });

  await poll(signal, 2000, async () => {
    const { status, agent, thread, hours } = filters;
    const created_after = hours > 0 && new Date(Date.now() - hours * 3_600_000).toISOString();
    const page = await list("runs", {
      query: { status, agent, thread_id: thread, created_after, cursor },
      most: PAGE,
      signal,
    });
    results.show({
      ...page,
      items: page.items.map((run) => ({ ...run, output: summary(run), took: runTime(run) })),
    });
  });

  const onchange = ({ target }) => {
    const value = target.value.trim();
    location.hash =
      target.name === "id" ? address(["runs", value]) : changed({ [target.name]: value });
  };
  const box = (name, title) =>
    h("input", { name, placeholder: title, "aria-label": title, value: filters[name] });
  const option = (value) =>
    h("option", { value, selected: value === (filters.hours ?? "") }, HOURS[value]);
  return [
    heading("Runs"),
    h(
      ".filters",
      tabs(STATUSES, filters.status ?? "", (status) => changed({ status })),
      h(
        ".boxes",
        { onchange },
        box("agent", "Agent"),
        box("thread", "Thread"),
        box("id", "Go to run id"),
        h(
          "select",
          { name: "hours", "aria-label": "Submitted" },
          Object.keys(HOURS).sort().map(option),
        ),
      ),
    ),
    results.element,
  ];
}

function summary({ error, waiting_on, output }) {
  if (error) return `${error.code}: ${error.message}`.slice(0, 200);
  if (waiting_on.length)
    return `Waiting for: ${[...new Set(waiting_on.map((each) => each.type))].join(", ")}`;
  return (typeof output === "string" ? output : output == null ? "" : JSON.stringify(output)).slice(
    0,
    200,
  );
}

function row(run) {
  const { input_tokens, output_tokens, cost_usd } = run.usage;
  return [
    badge(run.status),
    h("a", { href: address(["runs", run.id]) }, run.agent),
    runLink(run.id),
    run.output,
    short(input_tokens + output_tokens),
    cost(cost_usd),
    run.took,
    h("time", { title: run.created_at }, moment(run.created_at)),
  ];
}

function openRow({ target }) {
  if (!target.closest("a") && getSelection().isCollapsed)
    target.closest("tr")?.querySelector("a")?.click();
}
