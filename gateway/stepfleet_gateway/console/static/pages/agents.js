// The agents that the key can run, each with its graph and a box to try it.

import { list, path, request } from "../api.js";
import { fill, h } from "../dom.js";
import { graph } from "../parts/graph.js";
import {
  address,
  card,
  empty,
  field,
  form,
  heading,
  labelled,
  notice,
  text,
} from "../parts/widgets.js";
import { session } from "../session.js";

export async function agentsPage({ id, signal }) {
  const { items } = await list("agents", { signal });
  if (id)
    return agentPage(items.find((agent) => agent.name === id) ?? { name: id, tags: [] }, signal);
  if (!items.length)
    return [
      heading("Agents"),
      empty("No agents yet", "Put a manifest in agents/, or add a runner to the app."),
    ];
  return [heading("Agents"), h(".tiles", items.map(tile))];
}

function facts({ pattern, source, tags }) {
  const all = [pattern, source === "app" ? "Python" : source, ...tags];
  return h(
    ".chips",
    all.filter(Boolean).map((fact) => h("span", fact)),
  );
}

function tile(agent) {
  return h(
    "a.card",
    { href: address(["agents", agent.name]) },
    h("h2", agent.name),
    h("p.muted", agent.description),
    facts(agent),
  );
}

async function agentPage(agent, signal) {
  const chosen = h("section.card");
  let drawing = notice(
    "waiting",
    "To see an agent's steps and prompts, a key needs manifests:read.",
  );
  if (session.has("manifests:read")) {
    const spec = await request(path`agents/${agent.name}/spec`, { signal });
    const show = (part) => fill(chosen, options(part));
    drawing = h("section.card.canvas", graph(spec, show));
    show(spec);
  }
  return [
    heading(
      [h("a.muted", { href: "#/agents" }, "Agents"), h("span.muted", " / "), agent.name],
      facts(agent),
      agent.version && h("span.mono.muted.wide", agent.version),
      h("a.button", { href: address(["runs"], { agent: agent.name }) }, "Its runs"),
    ),
    agent.description ? h("p.muted", agent.description) : null,
    h(".split.agent", drawing, h(".stack", tryBox(agent.name), chosen)),
  ];
}

function options({ id, type, system, children, merge, flow, ...rest }) {
  const given = Object.entries(rest).filter(([, value]) => value != null && value.length !== 0);
  const written = (value) =>
    typeof value === "object" ? JSON.stringify(value, null, 1) : String(value);
  return [
    h("h2", [id, type].filter(Boolean).join(" · ")),
    system ? labelled("Prompt", text(system)) : null,
    h(
      "dl",
      given.map(([name, value]) => [
        h("dt", name),
        h("dd", name === "tools" ? value.join(", ") : written(value)),
      ]),
    ),
    children && h("p.muted", "Choose a step in the graph to see its options."),
  ];
}

function tryBox(agent) {
  // Sending the same text again after a lost answer gives the same run.
  const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
  let key = newKey();

  async function submit(fields) {
    const body = {
      agent,
      input: fields.get("input"),
      thread_id: fields.get("thread").trim() || null,
    };
    const run = await request("runs", { body, headers: { "idempotency-key": key } });
    location.hash = address(["runs", run.id]);
  }

  const oninput = () => (key = newKey());
  const onkeydown = (event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.form.requestSubmit();
  return card(
    "Try it",
    form(
      submit,
      field("Input", h("textarea", { name: "input", rows: 4, required: true, oninput, onkeydown })),
      h(
        ".buttons",
        h("input", {
          name: "thread",
          placeholder: "Thread (optional)",
          "aria-label": "Thread",
          oninput,
        }),
        h("button.primary", "Run"),
      ),
      h("small.muted", "This is a real run: it calls the model and the tools."),
    ),
  );
}
