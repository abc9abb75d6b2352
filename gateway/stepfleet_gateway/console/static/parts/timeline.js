// A run's steps as rows with bars. Only the rows in sight exist, so their number does not matter.

import { fill, h } from "../dom.js";
import { count, duration, short } from "../format.js";

const ROW_PIXELS = 30;
const ROWS_DRAWN = 40;
const MOST_UNFOLDED = 20;

export function timeline(steps, onSelect) {
  const unfolded = new Map();
  let [rows, selected, search, onlyFailures] = [[], null, "", false];

  const sheet = h(".sheet");
  const scroller = h(
    ".scroller",
    {
      role: "tree",
      "aria-label": "Steps",
      tabindex: 0,
      onscroll: drawRows,
      onkeydown,
      onpointerdown,
    },
    sheet,
  );
  const axis = h(".axis");
  const total = h("span.muted");
  const narrow = (change) => (event) => {
    change(event.target);
    scroller.scrollTop = 0;
    draw();
  };
  const element = h(
    "section.card.flush.timeline",
    h(
      "header",
      h("h2", "Timeline"),
      total,
      h("input", {
        type: "search",
        placeholder: "Find a step",
        "aria-label": "Find a step",
        oninput: narrow((box) => (search = box.value.trim().toLowerCase())),
      }),
      h(
        "label.check",
        h("input", { type: "checkbox", onchange: narrow((box) => (onlyFailures = box.checked)) }),
        "Failures",
      ),
    ),
    axis,
    scroller,
  );

  const isUnfolded = (step) => unfolded.get(step) ?? step.parent.children.length <= MOST_UNFOLDED;
  const endOf = (step) =>
    step.open || (!step.parent && !steps.ended) ? Math.max(Date.now(), step.end) : step.end;

  function collect(parent, matched) {
    for (const step of parent.children) {
      if (onlyFailures && !step.failures) continue;
      const matches = matched || `${step.path} ${step.label}`.toLowerCase().includes(search);
      const size = rows.push(step);
      if (!matches || isUnfolded(step)) collect(step, matches);
      if (!matches && rows.length === size) rows.pop();
    }
  }

  function draw() {
    if (!steps.root) return;
    rows = [];
    collect(steps.root, !search);
    const length = endOf(steps.root) - steps.root.start;
    fill(
      axis,
      h("span", "Step"),
      h(
        ".ticks",
        [0, 0.5, 1].map((share) => h("span", duration(length * share))),
      ),
      h("span.figure", "Took"),
      h("span.figure.wide", "Tokens"),
    );
    const { branches, branchesEnded } = steps;
    const progress = branchesEnded < branches && !steps.ended;
    const size = rows.length > ROWS_DRAWN ? `${count(rows.length)} rows` : "";
    total.textContent = progress ? `${count(branchesEnded)} of ${count(branches)} branches` : size;
    sheet.style.height = `${Math.max(rows.length, 2) * ROW_PIXELS}px`;
    drawRows();
  }

  function drawRows() {
    const first = Math.max(
      0,
      Math.min(Math.floor(scroller.scrollTop / ROW_PIXELS) - 8, rows.length - ROWS_DRAWN),
    );
    const nothing =
      search || onlyFailures
        ? "No step matches."
        : steps.ended
          ? "This run called no model or tool."
          : "No step has started yet.";
    fill(
      sheet,
      rows.length
        ? rows.slice(first, first + ROWS_DRAWN).map((step, index) => row(step, first + index))
        : h("p.muted", nothing),
    );
  }

  function row(step, index) {
    const { start } = steps.root;
    const share = (ms) => `${(100 * ms) / Math.max(endOf(steps.root) - start, 1)}%`;
    const took = endOf(step) - step.start;
    const expanded = step.children.length > 0 && String(rows[index + 1]?.parent === step);
    return h(
      `.row.${step.kind}.${step.status}`,
      {
        role: "treeitem",
        title: step.path,
        "data-index": index,
        "aria-level": step.depth + 1,
        "aria-selected": String(step === selected),
        "aria-expanded": expanded,
        style: { top: `${index * ROW_PIXELS}px`, "--depth": step.depth },
      },
      h(
        ".name",
        h("span.fold"),
        h("span.dot", { role: "img", "aria-label": step.status }),
        h("b", step.kind === "tool" ? step.label : step.name),
        step.kind !== "tool" && h("span.muted", step.label),
      ),
      h(".track", h(".bar", { style: { left: share(step.start - start), width: share(took) } })),
      h("span.figure", duration(took)),
      h("span.figure.wide", step.tokens ? short(step.tokens) : ""),
    );
  }

  function select(step) {
    selected = step;
    onSelect(step);
    draw();
  }

  // A live run redraws its rows between press and release, which would lose a click.
  function onpointerdown({ target }) {
    const step = rows[target.closest(".row")?.dataset.index];
    if (!step) return;
    if (target.matches(".fold")) unfolded.set(step, !isUnfolded(step));
    select(step);
  }

  function onkeydown(event) {
    const move = { ArrowDown: 1, ArrowUp: -1, ArrowLeft: 0, ArrowRight: 0 }[event.key];
    if (move === undefined || !rows.length) return;
    event.preventDefault();
    const index = Math.min(Math.max(rows.indexOf(selected) + move, 0), rows.length - 1);
    if (!move) unfolded.set(rows[index], event.key === "ArrowRight");
    const top = index * ROW_PIXELS;
    scroller.scrollTop = Math.min(
      Math.max(scroller.scrollTop, top + ROW_PIXELS - scroller.clientHeight),
      top,
    );
    select(rows[index]);
  }

  return { element, draw };
}
