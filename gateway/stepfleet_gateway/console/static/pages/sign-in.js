import { request } from "../api.js";
import { h } from "../dom.js";
import { field, form, notice, prose } from "../parts/widgets.js";
import { session } from "../session.js";

export function signInPage(refusal, proceed) {
  async function signIn(fields) {
    const key = fields.get("key").trim();
    if (!/^[!-~]+$/.test(key)) throw new Error("A key has no spaces or accents. Copy it again.");
    const caller = await request("whoami", { key });
    session.open(key, fields.has("remember"));
    session.caller = caller;
    proceed();
  }

  return h(
    "section.card.sign-in",
    h("h1", "Sign in"),
    refusal && notice("waiting", refusal),
    form(
      signIn,
      field(
        "API key or JWT",
        h("input", {
          name: "key",
          type: "password",
          required: true,
          "data-focus": true,
          autocomplete: "off",
        }),
      ),
      h(
        "label.check",
        h("input", { name: "remember", type: "checkbox" }),
        "Remember on this device",
      ),
      h("button.primary", "Sign in"),
    ),
    h(
      "p.muted",
      prose(
        "With `stepfleet dev`, the key is in `.stepfleet/api-key`. Otherwise make one with `stepfleet keys create`.",
      ),
    ),
  );
}
