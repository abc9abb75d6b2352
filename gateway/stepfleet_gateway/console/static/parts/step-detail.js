// What one step was given and what it gave back.

import { path, request } from "../api.js";
import { fill, h, view } from "../dom.js";
import { cost, count, indented, moment, plural } from "../format.js";
import { session } from "../session.js";
import { badge, labelled, notice, text } from "./widgets.js";

const MOST_EVENTS = 100;

export function stepDetail(runId, signal) {
  const element = h(
    "section.card.detail",
    h("p.muted", "Choose a step to see what went in and what came out."),
  );
  const summary = view(".stack", drawSummary);
  let shown = null;

  function show(step) {
    if (!step) return;
    while (step.kind === "group" && step.children.length === 1) [step] = step.children;
    const { path, kind, label, status, text, error, reply, tokens } = step;
    const usd = step.unpriced ? null : step.cost;
    summary.show({
      path,
      kind,
      label,
      status,
      text,
      error,
      reply,
      tokens,
      usd,
      arguments: step.arguments,
    });
    if (step === shown) return;
    shown = step;
    const mayRead = step.kind === "model" && session.has("manifests:read");
    fill(
      element,
      summary.element,
      mayRead && folded("What the model was sent", () => sent(runId, step, signal)),
      folded("Events", () =>
        step.events
          .slice(-MOST_EVENTS)
          .map((event) => labelled(`${event.type} · ${moment(event.time)}`, text(event.data))),
      ),
    );
  }

  return { element, show };
}

/** Its content is fetched each time that it is opened. */
function folded(title, load) {
  const body = h(".stack");
  const ontoggle = async ({ target }) => {
    try {
      if (target.open) fill(body, await load());
    } catch (error) {
      fill(body, notice("failed", error.message));
    }
  };
  return h("details", { ontoggle }, h("summary", title), body);
}

function drawSummary(step) {
  const { reply, error } = step;
  const tokens = reply
    ? `${count(reply.input_tokens)} in, ${count(reply.output_tokens)} out`
    : plural(step.tokens, "token");
  const figures = [
    tokens,
    step.usd == null ? "cost unknown" : cost(step.usd),
    reply && `stop: ${reply.stop_reason}`,
  ];
  return [
    h("header", h("h2", step.label || step.path), badge(step.status)),
    h(
      "p.muted",
      h("span.mono", step.path),
      step.tokens > 0 && [h("br"), figures.filter(Boolean).join(" · ")],
    ),
    error ? notice("failed", h("b", error.code), " ", error.message) : null,
    step.arguments != null && labelled("Arguments", text(indented(step.arguments))),
    step.text !== "" &&
      labelled(step.kind === "tool" ? "Result" : "Reply", text(indented(step.text))),
    reply?.tool_calls.map(toolCall),
  ];
}

const toolCall = (call) => labelled(`Calls ${call.name}`, text(indented(call.arguments)));

async function sent(runId, step, signal) {
  const {
    system,
    messages,
    tools,
    path: _,
    ...settings
  } = await request(path`runs/${runId}/requests/${step.path}`, { signal });
  const given = Object.entries(settings).filter(([, value]) => value != null);
  return [
    system ? labelled("system", text(system)) : null,
    messages.map(message),
    tools.length > 0 &&
      h(
        "details",
        h("summary", `Tools: ${tools.map((tool) => tool.name).join(", ")}`),
        text(tools),
      ),
    given.length > 0 && labelled("Settings", text(Object.fromEntries(given))),
  ];
}

export function message({ role, content, tool_calls = [], images = [] }) {
  return labelled(
    role,
    content ? text(content) : null,
    images.length > 0 && h("p.muted", `With ${plural(images.length, "image")}`),
    tool_calls.map(toolCall),
  );
}
