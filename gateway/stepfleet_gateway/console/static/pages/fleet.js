// The tenant's load and, for the operator, the whole fleet's.

import { request } from "../api.js";
import { h, view } from "../dom.js";
import { bytes, count, duration, plural, short } from "../format.js";
import { poll } from "../live.js";
import { line, stackedBars } from "../parts/plots.js";
import { card, heading, notice, prose, stat, table } from "../parts/widgets.js";

const STATUSES = ["succeeded", "failed", "cancelled", "waiting", "running", "queued"];
const MEBIBYTE = 2 ** 20;
const WARNING_SHARE = 0.8;

const age = (seconds) => (seconds ? duration(seconds * 1000) : "0 s");

export async function fleetPage({ signal }) {
  const body = view(".stack", (overview) => [
    warnings(overview),
    tenantPart(overview.tenant),
    fleetPart(overview),
  ]);
  await poll(signal, 5000, async () => body.show(await request("fleet", { signal })));
  return [heading("Fleet"), body.element];
}

function warnings({ has_workers, fleet }) {
  const warning = (tone, fault, fix) => notice(tone, h("b", fault), " ", prose(fix));
  const found = [
    !has_workers &&
      warning("failed", "No worker is alive.", "Runs are kept, and wait for `stepfleet worker`."),
  ];
  if (!fleet) return found;
  const lacks = (service) => !fleet.members.some((member) => member.service === service);
  const share = fleet.memory_limit_bytes && fleet.memory_used_bytes / fleet.memory_limit_bytes;
  return [
    found,
    lacks("cron") &&
      warning(
        "waiting",
        "No cron is alive.",
        "Nothing expires, and the plots have no history, until `stepfleet cron` runs.",
      ),
    share > WARNING_SHARE &&
      warning(
        "failed",
        `Redis is ${Math.floor(share * 100)}% full.`,
        "At 90% it takes no new runs.",
      ),
  ];
}

function tenantPart({ name, runs, oldest_due_seconds, history }) {
  const lastHour = (status) => history.reduce((sum, span) => sum + span.runs[status], 0);
  const title = "Runs submitted each minute";
  return [
    h("h2.part", `Tenant ${name}`),
    h(
      ".stats",
      stat("Queued", count(runs.queued)),
      stat("Running", count(runs.running)),
      stat("Waiting", count(runs.waiting)),
      stat("Longest in queue", age(oldest_due_seconds)),
      stat("Succeeded", count(lastHour("succeeded")), "in the last hour"),
      stat("Failed", count(lastHour("failed")), "in the last hour"),
    ),
    card(
      title,
      stackedBars(title, history, STATUSES, short),
      h(
        ".legend",
        STATUSES.map((status) => h(`span.${status}`, h("span.dot"), status)),
      ),
    ),
  ];
}

function fleetPart({ fleet, samples }) {
  if (!fleet)
    return h(
      "p.muted",
      prose(
        "Figures for the whole fleet need a key of the `operator_tenant` with the scope `admin`.",
      ),
    );
  const { backlog, members } = fleet;
  const now = {
    ...fleet,
    backlog: backlog.interactive + backlog.batch,
    workers: members.filter((member) => member.service === "worker").length,
  };
  const plot = (title, figure, written) =>
    card(
      title,
      line(
        title,
        [...samples, now].map((sample) => [Date.parse(sample.time), figure(sample)]),
        written,
      ),
    );
  const bindings = Object.entries(fleet.job_backlog).map(([name, jobs]) => [name, count(jobs)]);
  return [
    h("h2.part", "All tenants"),
    h(
      ".stats",
      stat("Workers", count(now.workers), `of ${plural(members.length, "service")}`),
      stat("Backlog", count(now.backlog), `${count(backlog.batch)} batch`),
      stat("Oldest due run", age(fleet.oldest_due_seconds)),
      stat("Open jobs", count(fleet.open_jobs), `${count(fleet.running_jobs)} running`),
      stat("Webhook delay", age(fleet.webhook_delay_seconds)),
      stat(
        "Redis memory",
        bytes(fleet.memory_used_bytes),
        fleet.memory_limit_bytes > 0 && `of ${bytes(fleet.memory_limit_bytes)}`,
      ),
    ),
    h(
      ".pair",
      plot("Backlog", (sample) => sample.backlog, short),
      plot(
        "Oldest due run",
        (sample) => sample.oldest_due_seconds,
        (seconds) => `${short(seconds)} s`,
      ),
      plot("Workers", (sample) => sample.workers, short),
      plot(
        "Redis memory",
        (sample) => sample.memory_used_bytes / MEBIBYTE,
        (size) => `${short(size)} MiB`,
      ),
    ),
    h(
      ".card.flush",
      table(
        { Service: "fit.name", Host: "clip", Process: "number" },
        members.map(({ service, host, pid }) => [service, host, String(pid)]),
      ),
    ),
    bindings.length > 0 &&
      h(".card.flush", table({ Binding: "clip", "Jobs in the broker": "number" }, bindings)),
  ];
}
