// A runner's spec, drawn from top to bottom.
// A shape is {width, height, draw}. It draws around x = 0, from y = 0 down, and is joined at both ends.

import { svg } from "../dom.js";

const NODE_WIDTH = 184;
const GAP = 28;
const PAD = 16;
const TITLE = 34;
const LINE = 17;
const MOST_TOOLS = 8;

const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const placed = (shape, x, y) => svg("g", { transform: `translate(${x} ${y})` }, shape.draw());
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

function edge(x1, y1, x2, y2, style = "") {
  const middle = (y1 + y2) / 2;
  return svg(`path.edge.${style}`, {
    d: `M${x1} ${y1}C${x1} ${middle} ${x2} ${middle} ${x2} ${y2}`,
  });
}

const arrowhead = (x, y) => svg("path.arrowhead", { d: `M${x} ${y}l-4 -7h8z` });

function terminal(title) {
  const draw = () => [
    svg("rect.terminal", { x: -36, width: 72, height: 24, rx: 12 }),
    svg("text.centred.soft", { y: 16 }, title),
  ];
  return { width: 72, height: 24, draw };
}

function node(spec, onSelect) {
  const tools = spec.tools ?? [];
  const lines =
    tools.length > MOST_TOOLS
      ? [...tools.slice(0, MOST_TOOLS - 1), `and ${tools.length - MOST_TOOLS + 1} more`]
      : tools;
  const height = 52 + (lines.length && 12 + lines.length * LINE);
  const left = -NODE_WIDTH / 2;
  const draw = () =>
    svg(
      `g.node.${spec.model ? "model" : ""}`,
      { tabindex: 0, role: "button", onfocus: () => onSelect(spec) },
      svg("rect", { x: left, width: NODE_WIDTH, height, rx: 9 }),
      svg("text.title", { x: left + 12, y: 22 }, clipped(spec.id ?? spec.type, 19)),
      svg("text.soft", { x: left + 12, y: 40 }, clipped(spec.model ?? spec.name ?? spec.type, 25)),
      lines.length > 0 && svg("path.rule", { d: `M${left} 52h${NODE_WIDTH}` }),
      lines.map((name, index) =>
        svg("text.mono", { x: left + 12, y: 70 + index * LINE }, clipped(name, 23)),
      ),
    );
  return { width: NODE_WIDTH, height, draw };
}

function column(shapes) {
  function draw() {
    let y = 0;
    return shapes.map((shape, index) => {
      const top = y;
      y += shape.height + GAP;
      return [index > 0 && [edge(0, top - GAP, 0, top), arrowhead(0, top)], placed(shape, 0, top)];
    });
  }
  return {
    width: Math.max(...shapes.map((each) => each.width)),
    height: sum(shapes.map((each) => each.height + GAP)) - GAP,
    draw,
  };
}

function sideBySide(shapes, style) {
  const width = sum(shapes.map((each) => each.width + PAD)) - PAD;
  const bottom = GAP + Math.max(...shapes.map((each) => each.height));
  function draw() {
    let left = -width / 2;
    return shapes.map((shape) => {
      const x = left + shape.width / 2;
      left += shape.width + PAD;
      return [
        edge(0, 0, x, GAP, style),
        edge(x, GAP + shape.height, x, bottom, style),
        edge(x, bottom, 0, bottom + GAP, style),
        placed(shape, x, GAP),
      ];
    });
  }
  return { width, height: bottom + GAP, draw };
}

function looped(shape) {
  const side = shape.width / 2 + PAD;
  const back = `M0 ${shape.height + 8}H${side - 8}q8 0 8 -8V0q0 -8 -8 -8H0`;
  const draw = () => [svg("path.edge.dashed", { d: back }), arrowhead(0, 0), shape.draw()];
  return { width: shape.width + 2 * PAD, height: shape.height, draw };
}

function framed(spec, inner, onSelect) {
  const title = clipped([spec.id, spec.type].filter(Boolean).join(" · "), 40);
  const [width, height] = [
    Math.max(inner.width, title.length * 7) + 2 * PAD,
    inner.height + TITLE + 2 * PAD,
  ];
  const draw = () => [
    svg(
      "g.frame",
      { tabindex: 0, role: "button", onfocus: () => onSelect(spec) },
      svg("rect", { x: -width / 2, width, height, rx: 12 }),
      svg("text.centred.soft", { y: 20 }, title),
    ),
    edge(0, TITLE - 6, 0, TITLE + PAD),
    edge(0, height - PAD, 0, height),
    placed(inner, 0, TITLE + PAD),
  ];
  return { width, height, draw };
}

function shapeOf(spec, onSelect) {
  const children = (spec.children ?? []).map((child) => shapeOf(child, onSelect));
  if (!children.length) return node(spec, onSelect);
  const forks = spec.flow === "fork" || spec.flow === "choice";
  let inner = forks
    ? sideBySide(children, spec.flow === "choice" ? "dashed" : "")
    : column(children);
  if (spec.merge) inner = column([inner, shapeOf(spec.merge, onSelect)]);
  return framed(spec, spec.flow === "loop" ? looped(inner) : inner, onSelect);
}

export function graph(spec, onSelect) {
  const whole = column([terminal("input"), shapeOf(spec, onSelect), terminal("output")]);
  const [width, height] = [whole.width + 4, whole.height + 4];
  const style = { "max-width": `${width}px`, "min-width": `${width * 0.65}px` };
  return svg(
    "svg.graph",
    { viewBox: `${-width / 2} -2 ${width} ${height}`, "aria-label": "The agent's steps", style },
    whole.draw(),
  );
}
