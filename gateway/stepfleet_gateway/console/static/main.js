// Chooses the page for the address, and draws the bar above it.

import { request } from "./api.js";
import { fill, h } from "./dom.js";
import { poll, showTrouble } from "./live.js";
import { agentsPage } from "./pages/agents.js";
import { approvalsPage } from "./pages/approvals.js";
import { fleetPage } from "./pages/fleet.js";
import { referencePage } from "./pages/reference.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { signInPage } from "./pages/sign-in.js";
import { empty } from "./parts/widgets.js";
import { session } from "./session.js";

const SECTIONS = {
  runs: { title: "Runs", scopes: ["runs:read"], page: (at) => (at.id ? runPage : runsPage)(at) },
  approvals: { title: "Approvals", scopes: ["approvals:read"], page: approvalsPage },
  agents: { title: "Agents", scopes: ["runs:write"], page: agentsPage },
  fleet: { title: "Fleet", scopes: ["runs:read", "runs:any"], page: fleetPage },
  api: { title: "API", scopes: [], page: referencePage },
};
const MOST_COUNTED = 20;

const pending = h("span.count", { hidden: true });
const mayOpen = (name) => SECTIONS[name].scopes.every((scope) => session.has(scope));
let leaving = new AbortController();

async function route(refusal) {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  session.takeKeyFromLink();
  showTrouble(null);
  document.querySelector("dialog")?.close();
  const main = document.getElementById("page");
  main.inert = true; // the old page stays in sight, but its buttons are not for the new address
  let content;
  try {
    // Without it, an approver would be shown large ids rounded.
    if (!JSON.rawJSON) throw new Error("The console needs a newer browser.");
    if (session.key) session.caller ??= await request("whoami", { signal });
    content = await open(signal, refusal);
  } catch (error) {
    content = empty(
      "This page cannot be shown",
      error.message,
      h("button", { onclick: () => route() }, "Try again"),
    );
  }
  if (signal.aborted) return;
  fill(main, content).inert = false;
  main.querySelector("[data-focus]")?.focus();
  scrollTo(0, 0);
}

function open(signal, refusal) {
  const [place, query] = location.hash.slice(2).split("?");
  const [asked, id] = place.split("/").map(decodeURIComponent);
  const home = session.caller ? Object.keys(SECTIONS).find(mayOpen) : "runs";
  const name = Object.hasOwn(SECTIONS, asked) ? asked : home;
  const { title, scopes, page } = SECTIONS[name];
  document.title = `${title} · Stepfleet`;
  drawBar(name);
  if (scopes.length && !session.caller) return signInPage(refusal, route);
  if (!mayOpen(name))
    return empty(`${title} is closed to this key`, `It needs ${scopes.join(" and ")}.`);
  if (mayOpen("approvals")) poll(signal, 3000, () => countPending(signal)).catch(showTrouble);
  return page({ id, query: Object.fromEntries(new URLSearchParams(query)), signal });
}

function drawBar(current) {
  const { caller } = session;
  const link = (name) =>
    h(
      "a",
      { href: `#/${name}`, "aria-current": name === current && "page" },
      SECTIONS[name].title,
      name === "approvals" && pending,
    );
  fill(
    document.getElementById("bar"),
    h("a.brand", { href: "#/" }, h("img", { src: "logo.svg", alt: "" }), "Stepfleet"),
    h("nav", Object.keys(SECTIONS).filter(mayOpen).map(link)),
    caller && h("span.caller", { title: `Signed in as ${caller.subject}` }, caller.tenant),
    caller && h("button.plain", { onclick: () => signOut() }, "Sign out"),
  );
}

async function countPending(signal) {
  const { items, next } = await request("approvals", {
    query: { status: "pending", limit: MOST_COUNTED },
    signal,
  });
  pending.hidden = !items.length;
  pending.textContent = `${items.length}${next ? "+" : ""}`;
}

function signOut(refusal) {
  session.close();
  route(refusal);
}

addEventListener("hashchange", () => route());
addEventListener("refused", (event) => signOut(event.detail));
// A page that the Back button restores has missed the storage's events.
for (const type of ["storage", "pageshow"]) {
  addEventListener(type, () => session.catchUp() && route());
}
route();
