import { list } from "../api.js";
import { h, view } from "../dom.js";
import { poll } from "../live.js";
import { approvalCards } from "../parts/approval.js";
import { address, empty, heading, tabs } from "../parts/widgets.js";

const STATUSES = {
  pending: "Pending",
  approved: "Approved",
  denied: "Denied",
  expired: "Expired",
  all: "All",
};
const PAGE = 25;

export async function approvalsPage({ query: { status = "pending", cursor }, signal }) {
  const cards = approvalCards(load);
  const footer = view(".results", ({ found, next }) => [
    !found &&
      empty(
        status === "pending" ? "Nothing waits for you" : "None",
        "A call that needs a person's approval appears here.",
      ),
    next &&
      h(
        ".buttons",
        h("a.button", { href: address(["approvals"], { status, cursor: next }) }, "Older"),
      ),
  ]);
  const fresh = h(
    "button.primary",
    { hidden: true, onclick: () => ((newest = null), load()) },
    "Show new approvals",
  );
  let newest = null;
  let loads = 0;

  // A card that arrived by itself could slide under the pointer just as Approve is pressed.
  async function load() {
    const mine = ++loads;
    const { items, next } = await list("approvals", {
      query: { status: status !== "all" && status, cursor },
      most: PAGE,
      signal,
    });
    if (mine !== loads) return; // an answer from before a decision would bring its card back
    if (!newest || !items.some(({ id }) => id <= newest)) newest = items[0]?.id;
    const seen = items.filter(({ id }) => id <= newest);
    fresh.hidden = seen.length === items.length;
    cards.show(seen);
    footer.show({ found: items.length > 0, next });
  }

  await poll(signal, 2000, load);
  return h(
    ".column",
    heading("Approvals", fresh),
    h(
      ".filters",
      tabs(STATUSES, status, (each) => address(["approvals"], { status: each })),
    ),
    cards.element,
    footer.element,
  );
}
