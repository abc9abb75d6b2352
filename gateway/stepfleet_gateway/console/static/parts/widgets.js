// Small pieces that several pages use.

import { fill, h } from "../dom.js";
import { count, json } from "../format.js";

const LONG_CHARS = 20_000;

export const badge = (status) => h(`span.badge.${status}`, status);
export const heading = (title, ...beside) => h(".heading", h("h1", title), beside);
export const card = (title, ...content) => h("section.card", h("h2", title), content);
export const empty = (title, text, ...more) => h(".empty", h("h2", title), h("p", text), more);
export const notice = (tone, ...content) => h(`.notice.${tone}`, content);
export const labelled = (title, ...content) => h(".labelled", h("h3", title), content);
export const field = (title, control) => h("label.field", h("span", title), control);

/** Our own text, with `code` between backticks. */
export const prose = (text) =>
  text.split("`").map((piece, index) => (index % 2 ? h("code", piece) : piece));

export function stat(title, value, note) {
  return h(".stat", h("span", title), h("strong", value), note && h("small", note));
}

export function address(place, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${place.map(encodeURIComponent).join("/")}${search && `?${search}`}`;
}

export const runLink = (id) =>
  h("a.mono", { href: address(["runs", id]), title: id }, `run_…${id.slice(-10)}`);

/** Links, of which `current` is marked. `options` is {value: title}. */
export function tabs(options, current, href) {
  const tab = ([value, title]) =>
    h("a", { href: href(value), "aria-current": value === current && "true" }, title);
  return h(".tabs", Object.entries(options).map(tab));
}

/** Text as it is, and anything else as JSON. */
export function text(value) {
  const whole = typeof value === "string" ? value : json(value);
  const block = h(`pre.${typeof value === "string" && !/^[[{]/.test(value) ? "prose" : ""}`);
  const showAll = h(
    "button.plain",
    { onclick: () => fill(block, whole) },
    `Show all ${count(whole.length)} characters`,
  );
  return fill(block, whole.slice(0, LONG_CHARS), whole.length > LONG_CHARS && ["…\n", showAll]);
}

/** `columns` is {title: classes}, and `rows` has the content of each cell. */
export function table(columns, rows) {
  const classes = Object.values(columns);
  const head = Object.keys(columns).map((title, index) => h(`th.${classes[index]}`, title));
  const body = rows.map((cells) =>
    h(
      "tr",
      cells.map((cell, index) => h(`td.${classes[index]}`, cell)),
    ),
  );
  return h("table", h("thead", h("tr", head)), h("tbody", body));
}

/** A form that is disabled while `work(fields, button)` runs, and shows why it failed. */
export function form(work, ...content) {
  const controls = h("fieldset", content);
  const failure = h(".notice.failed", { role: "alert", hidden: true });
  const onsubmit = async (event) => {
    event.preventDefault();
    const fields = new FormData(event.target);
    controls.disabled = failure.hidden = true;
    try {
      await work(fields, event.submitter?.value);
    } catch (error) {
      fill(failure, error.message).hidden = false;
    }
    controls.disabled = false;
  };
  return h("form", { onsubmit }, controls, failure);
}

export function confirm(title, verb, work, ...content) {
  const close = () => dialog.close();
  const buttons = h(
    ".buttons",
    h("button", { type: "button", onclick: close }, "Back"),
    h("button.primary", verb),
  );
  const proceed = (fields) => work(fields).then(close);
  const dialog = h(
    "dialog",
    { onclose: () => dialog.remove() },
    form(proceed, h("h2", title), content, buttons),
  );
  document.getElementById("page").append(dialog);
  dialog.showModal();
}
