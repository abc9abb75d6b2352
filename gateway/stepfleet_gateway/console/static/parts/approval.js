// One approval, with the means to decide it.

import { path, request } from "../api.js";
import { h } from "../dom.js";
import { json, moment, parse } from "../format.js";
import { session } from "../session.js";
import { badge, field, form, labelled, runLink, text } from "./widgets.js";

const SETTLE_MS = 700;

/** Keeps each card for as long as it is unchanged, so that a poll does not wipe a half-written note. */
export function approvalCards(onDecided) {
  const element = h(".stack");
  let cards = new Map();
  let settled;

  function show(approvals) {
    const before = cards;
    cards = new Map(
      approvals.map((each) => [
        each.id + each.status,
        before.get(each.id + each.status) ?? card(each, onDecided),
      ]),
    );
    for (const [key, old] of before) if (!cards.has(key)) remove(old);
    [...cards.values()].forEach((each, index) => {
      if (element.children[index] !== each)
        element.insertBefore(each, element.children[index] ?? null);
    });
  }

  // The next card takes this one's place, and must not take a click that was meant for it.
  function remove(old) {
    old.remove();
    element.classList.add("settling");
    clearTimeout(settled);
    settled = setTimeout(() => element.classList.remove("settling"), SETTLE_MS);
  }

  return { element, show };
}

function card(approval, onDecided) {
  const { status, approver, note, edited_args } = approval;
  const shown = labelled("Arguments", h("pre", json(approval.arguments)));
  return h(
    `section.card.approval.${status}`,
    h(
      "header",
      h("h2", approval.tool),
      badge(status),
      h(
        "span.muted",
        status === "pending"
          ? `Expires ${moment(approval.expires_at)}`
          : moment(approval.decided_at ?? approval.expires_at),
      ),
    ),
    h(
      "p.muted",
      `${approval.agent}, for ${approval.requested_by} · `,
      runLink(approval.run_id),
      ` · asked ${moment(approval.created_at)}`,
    ),
    approval.rules.map((rule) => h("p", h("code", rule.id), " ", rule.description)),
    shown,
    edited_args && labelled("Approved instead", text(edited_args)),
    approver && h("p", `Decided by ${approver}${note ? `: ${note}` : ""}`),
    status === "pending" && decision(approval, shown, onDecided),
  );
}

function decision(approval, shown, onDecided) {
  const missing = ["approvals:decide", ...approval.required_scopes].filter(
    (scope) => !session.has(scope),
  );
  if (missing.length) return h("p.muted", `To decide this, a key needs ${missing.join(" and ")}.`);
  const mayApprove = approval.requested_by !== session.caller.owner || session.has("approvals:own");
  const original = json(approval.arguments);
  const editor = h(
    "textarea.mono",
    { rows: Math.min(original.split("\n").length + 1, 20), spellcheck: "false" },
    original,
  );

  async function decide(fields, status) {
    const body = { status, note: fields.get("note") || null };
    if (status === "approved" && editor.value !== original)
      body.edited_args = readArguments(editor.value);
    await request(path`approvals/${approval.id}/decide`, { body });
    await onDecided();
  }

  function edit({ target }) {
    shown.replaceWith(field("Arguments", editor));
    target.remove();
  }

  // Enter in a form presses its first button, and must not decide.
  const onkeydown = (event) => event.key === "Enter" && event.preventDefault();
  return form(
    decide,
    !mayApprove && h("p.muted", "This run is your own. To approve it, a key needs approvals:own."),
    h(
      ".buttons",
      h("input", {
        name: "note",
        maxlength: 2000,
        placeholder: "Note (optional)",
        "aria-label": "Note",
        onkeydown,
      }),
      mayApprove && h("button", { type: "button", onclick: edit }, "Edit arguments"),
      h("button.danger", { value: "denied" }, "Deny"),
      mayApprove && h("button.primary", { value: "approved" }, "Approve"),
    ),
  );
}

function readArguments(source) {
  let edited;
  try {
    edited = parse(source);
  } catch (error) {
    throw new Error(`The arguments are not JSON. ${error.message}`);
  }
  if (edited?.constructor !== Object) throw new Error("The arguments must be a JSON object.");
  return edited;
}
