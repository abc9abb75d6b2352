// The HTTP API, from the gateway's own OpenAPI document. It needs no key.

import { request } from "../api.js";
import { fill, h } from "../dom.js";
import { heading, labelled, prose } from "../parts/widgets.js";

const PROTOCOLS = { openai: "OpenAI", a2a: "A2A", mcp: "MCP" };

export async function referencePage({ signal }) {
  const spec = await request("openapi.json", { signal });
  const operations = Object.entries(spec.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({ path, method, ...operation })),
  );
  const groups = Map.groupBy(operations, (operation) => operation.tags?.[0] ?? "other");
  return h(
    ".column",
    heading("HTTP API", h("a.button", { href: "../openapi.json" }, "openapi.json")),
    h(
      "p.muted",
      prose(
        "Send a key as `Authorization: Bearer <key>`. An error is an RFC 9457 problem with a stable `code`.",
      ),
    ),
    [...groups].map(([tag, group]) => [
      h("h2.part", PROTOCOLS[tag] ?? tag),
      h(
        ".card.flush",
        group.map((each) => operation(each, spec.components.schemas)),
      ),
    ]),
  );
}

/** Schemas may refer to themselves, so each is drawn only when it is opened. */
function lazy(selector, summary, draw) {
  const body = h(".stack");
  return h(
    selector,
    { ontoggle: () => body.hasChildNodes() || fill(body, draw()) },
    h("summary", summary),
    body,
  );
}

function operation(
  { method, path, summary, description, parameters = [], requestBody, responses },
  schemas,
) {
  const bodyOf = (message) => message?.content?.["application/json"]?.schema;
  const shape = (schema) => fields(resolve(schema, schemas), schemas) ?? h("code", typeOf(schema));
  const answers = Object.entries(responses).filter(([status]) => status.startsWith("2"));
  return lazy(
    "details.operation",
    [h(`b.method.${method}`, method), h("span.mono", path), h("span.muted.wide", summary)],
    () => [
      description && h("p", prose(description)),
      parameters.length > 0 &&
        labelled(
          "Parameters",
          parameters.map((each) =>
            entry(
              each.name,
              { description: each.description, ...each.schema },
              [each.in, each.required && "required"],
              schemas,
            ),
          ),
        ),
      bodyOf(requestBody) && labelled("Body", shape(bodyOf(requestBody))),
      answers.map(([status, answer]) =>
        labelled(`${status} · ${answer.description}`, bodyOf(answer) && shape(bodyOf(answer))),
      ),
    ],
  );
}

const nameOf = (schema) => schema.$ref.split("/").at(-1);
const choicesOf = (schema) => schema.anyOf ?? schema.oneOf;

/** The object that a schema holds, past references, lists and unions. */
function resolve(schema, schemas) {
  if (!schema || schema.properties) return schema;
  const within = schema.$ref ? [schemas[nameOf(schema)]] : (choicesOf(schema) ?? [schema.items]);
  return within.map((each) => resolve(each, schemas)).find(Boolean);
}

function typeOf(schema) {
  if (schema.$ref) return nameOf(schema);
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.items) return `list of ${typeOf(schema.items)}`;
  return choicesOf(schema)?.map(typeOf).join(" | ") ?? schema.type ?? "any";
}

function fields(object, schemas) {
  if (!object) return null;
  return Object.entries(object.properties).map(([name, schema]) =>
    entry(name, schema, [object.required?.includes(name) && "required"], schemas),
  );
}

function entry(name, schema, notes, schemas) {
  const inner = resolve(schema, schemas);
  const about = [
    typeOf(schema),
    ...notes,
    schema.default != null && `default ${JSON.stringify(schema.default)}`,
  ];
  return h(
    ".entry",
    h("b.mono", name),
    " ",
    h("span.muted", about.filter(Boolean).join(" · ")),
    schema.description && h("p", prose(schema.description)),
    inner && lazy("details", "Fields", () => fields(inner, schemas)),
  );
}
