// A run's events, folded into a tree of steps. It touches no page.

const OPENING = {
  "composition.enter": (data) => ({ kind: "group", label: data.kind }),
  "agent.turn_start": () => ({ kind: "group" }),
  "stream.llm_start": (data) => ({ kind: "model", label: data.model }),
  "stream.tool_start": (data) => ({ kind: "tool", label: data.tool, arguments: data.arguments }),
};

class Step {
  children = [];
  events = [];
  kind = "group";
  label = "";
  text = "";
  /** Its own: running, waiting, succeeded, failed or cancelled. Null if no event gave it one. */
  state = null;
  /** Each of these covers the step and all beneath it. */
  open = 0;
  failures = 0;
  tokens = 0;
  cost = 0;
  unpriced = 0;

  constructor(path, parent, time) {
    Object.assign(this, { path, parent, start: time, end: time });
    this.name = path.slice(path.lastIndexOf("/") + 1);
    this.depth = parent ? parent.depth + 1 : -1;
    parent?.children.push(this);
  }

  get isOpen() {
    return this.state === "running" || this.state === "waiting";
  }

  get status() {
    if (this.state && this.state !== "cancelled") return this.state;
    if (this.open) return "running";
    const last = this.children.at(-1)?.outcome;
    return last === "failed" ? last : (this.state ?? last ?? "succeeded");
  }

  /** A model call's retries and fallbacks are beneath it, and the last of them decides. */
  get outcome() {
    return this.kind === "model" && this.children.length
      ? this.children.at(-1).outcome
      : this.status;
  }

  /** A failed attempt that a later one made good does not count. */
  get hasLastingFailure() {
    if (!this.failures) return false;
    if (this.kind === "model") return this.outcome === "failed";
    return this.state === "failed" || this.children.some((child) => child.hasLastingFailure);
  }

  *lineage() {
    for (let step = this; step; step = step.parent) yield step;
  }

  add(figure, amount) {
    if (amount) for (const step of this.lineage()) step[figure] += amount;
  }

  become(state) {
    const [wasOpen, hadFailed] = [this.isOpen, this.state === "failed"];
    this.state = state;
    this.add("open", this.isOpen - wasOpen);
    this.add("failures", (state === "failed") - hadFailed);
  }

  /** A step that is cut short has no event of its own, so it ends with the step above it. */
  close(state, time) {
    for (const child of this.children) if (child.open) child.close("cancelled", time);
    this.become(state);
    this.reach(time);
  }

  reach(time) {
    for (const step of this.lineage()) step.end = Math.max(step.end, time);
  }
}

export class Steps {
  root = null;
  latestCall = null;
  ended = false;
  branches = 0;
  branchesEnded = 0;
  #byPath = new Map();
  #waiting = [];

  take(event) {
    const { type, data } = event;
    const time = Date.parse(event.time);
    const step = this.#at(event.path, time);
    step.reach(time);
    if (type === "stream.token") return void (step.text += data.text);
    step.events.push(event);

    if (OPENING[type]) {
      Object.assign(step, OPENING[type](data));
      if (step.parent) step.become("running");
      if (step.kind !== "group") this.latestCall = step;
    }
    if (data.error?.path) this.#fail(data.error, time);
    switch (type) {
      case "stream.reset":
        return void (step.text = "");
      case "stream.llm_end":
        Object.assign(step, { kind: "model", label: data.model, text: data.text, reply: data });
        step.add("tokens", data.input_tokens + data.output_tokens);
        step.add("cost", data.cost_usd);
        step.add("unpriced", +(data.cost_usd == null));
        return step.become("succeeded");
      case "stream.tool_end":
        Object.assign(step, {
          kind: "tool",
          label: data.tool,
          text: data.content,
          error: data.error && { code: data.error },
        });
        return step.close(data.error ? "failed" : "succeeded", time);
      case "model.switch":
        for (const call of step.lineage()) {
          if (call.kind === "model" && call.isOpen)
            this.#fail({ path: call.path, code: data.reason }, time);
        }
        return;
      case "approval.requested":
        return step.become("waiting");
      case "approval.decided":
      case "approval.expired":
        return step.become(data.status === "approved" ? "succeeded" : "failed");
      case "agent.turn_end":
        return step.close("succeeded", time);
      case "composition.fork_start":
        return void (this.branches += data.branches);
      case "composition.exit":
      case "composition.branch_complete":
        if (type === "composition.branch_complete") this.branchesEnded += 1;
        step.error ??= data.error;
        return step.parent && step.close(data.status, time);
      case "run.waiting":
        return this.#park(data.waiting_on, time);
      case "run.resumed":
        for (const [each, state] of this.#waiting.splice(0)) each.become(state);
        return;
      case "run.succeeded":
      case "run.failed":
      case "run.cancelled":
        this.ended = true;
        step.close(type.slice("run.".length), time);
    }
  }

  #at(path, time) {
    if (!this.#byPath.has(path)) {
      const parent = path
        ? this.#at(path.slice(0, Math.max(path.lastIndexOf("/"), 0)), time)
        : null;
      this.#byPath.set(path, new Step(path, parent, time));
      this.root ??= this.#byPath.get("");
    }
    return this.#byPath.get(path);
  }

  #fail(error, time) {
    const step = this.#at(error.path, time);
    if (step.state === "failed" && step.error?.message) return;
    step.error = error;
    step.close("failed", time);
  }

  #park(waitingOn, time) {
    for (const { path } of waitingOn.filter((each) => each.path)) {
      for (const step of this.#at(path, time).lineage()) {
        if (step.state === "waiting") continue;
        this.#waiting.push([step, step.state]);
        step.become("waiting");
      }
    }
  }
}
