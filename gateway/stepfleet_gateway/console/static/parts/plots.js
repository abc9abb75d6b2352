// Plots of the last hour. They stretch to their card; their labels are text beside the drawing.

import { h, svg } from "../dom.js";
import { clock } from "../format.js";

const WIDTH = 600;
const HEIGHT = 100;
const LONGEST_GAP_MS = 35_000;

/** A top for the scale whose half is a round number too. */
function roundUp(highest) {
  const power = 10 ** Math.floor(Math.log10(Math.max(highest, 2)));
  return power * [2, 4, 6, 8, 10].find((step) => step * power >= highest);
}

function frame(title, top, written, [from, to], marks) {
  const rules = [0, 0.5, 1].map((share) =>
    svg("path.rule", { d: `M0 ${HEIGHT * share}H${WIDTH}` }),
  );
  return h(
    ".plot",
    h(
      ".scale",
      [1, 0.5, 0].map((share) => h("span", written(top * share))),
    ),
    svg(
      "svg",
      {
        viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": title,
      },
      rules,
      marks,
    ),
    h(
      ".ticks",
      [from, (from + to) / 2, to].map((time) => h("span", clock(time))),
    ),
  );
}

/** `spans` are minutes, each with its `runs` by status. */
export function stackedBars(title, spans, statuses, written) {
  const top = roundUp(
    Math.max(...spans.map(({ runs }) => statuses.reduce((sum, each) => sum + runs[each], 0))),
  );
  const width = WIDTH / spans.length;
  const bars = spans.map(({ time, runs }, index) => {
    let y = HEIGHT;
    return statuses
      .filter((status) => runs[status])
      .map((status) => {
        const height = (HEIGHT * runs[status]) / top;
        const box = { x: index * width + 1, y: (y -= height), width: width - 2, height };
        return svg(
          `rect.${status}`,
          box,
          svg("title", `${clock(time)}: ${runs[status]} ${status}`),
        );
      });
  });
  return frame(
    title,
    top,
    written,
    [Date.parse(spans[0].time), Date.parse(spans.at(-1).time) + 60_000],
    bars,
  );
}

/** `points` are [ms, value]. The line breaks where samples are missing. */
export function line(title, points, written) {
  const to = points.at(-1)[0];
  const from = Math.min(points[0][0], to - 300_000);
  const top = roundUp(Math.max(...points.map(([, value]) => value)));
  const stretches = [];
  points.forEach(([time, value], index) => {
    if (!index || time - points[index - 1][0] > LONGEST_GAP_MS) stretches.push([]);
    stretches.at(-1).push([(WIDTH * (time - from)) / (to - from), HEIGHT * (1 - value / top)]);
  });
  const marks = stretches.map((stretch) => [
    svg("path.area", { d: `M${stretch[0][0]} ${HEIGHT}L${stretch.join("L")}V${HEIGHT}z` }),
    svg("path.line", { d: `M${stretch.join("L")}h0` }),
  ]);
  return frame(title, top, written, [from, to], marks);
}
