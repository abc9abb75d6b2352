// Keeping a page current. A hidden tab asks for nothing, as a browser has few connections a host.

import { path, Problem, send } from "./api.js";
import { parse } from "./format.js";

const LAST_EVENTS = ["run.succeeded", "run.failed", "run.cancelled"];

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function whileVisible(signal) {
  while (document.hidden && !signal.aborted) await pause(200);
  return !signal.aborted;
}

export function showTrouble(error) {
  if (error?.name === "AbortError") return;
  const banner = document.getElementById("trouble");
  banner.hidden = !error;
  banner.textContent = error ? `${error.message} What you see may be out of date.` : "";
}

/** Does `work` now, then again and again until the page is left or `work` returns false. */
export async function poll(signal, ms, work) {
  let again = await work();
  (async () => {
    while (again !== false && (await pause(ms), await whileVisible(signal))) {
      try {
        again = await work();
        showTrouble(null);
      } catch (error) {
        showTrouble(error);
      }
    }
  })();
}

/** Gives every event of the run to `take`, once and in order, across lost connections. */
export async function follow(runId, signal, take) {
  let after = 0;
  while (await whileVisible(signal)) {
    const hidden = new AbortController();
    document.addEventListener("visibilitychange", () => hidden.abort(), { signal: hidden.signal });
    try {
      const response = await send(path`runs/${runId}/events`, {
        query: { after },
        headers: { accept: "text/event-stream" },
        signal: AbortSignal.any([signal, hidden.signal]),
      });
      if (response.status === 204) return;
      for await (const events of batches(response)) {
        take(events);
        after = events.at(-1).id;
        if (LAST_EVENTS.includes(events.at(-1).type)) return;
      }
    } catch (error) {
      if (error instanceof Problem && !error.mayPass) return showTrouble(error);
    } finally {
      hidden.abort();
    }
    await pause(1000);
  }
}

async function* batches(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = chunk.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    const events = lines
      .filter((line) => line.startsWith("data: "))
      .map((line) => parse(line.slice(6)));
    if (events.length) yield events;
  }
}
