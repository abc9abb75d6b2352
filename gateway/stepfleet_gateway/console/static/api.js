// Requests to the gateway.

import { parse } from "./format.js";
import { session } from "./session.js";

const ROOT = new URL("..", import.meta.url);

export class Problem extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get mayPass() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** path`runs/${id}`: each value stays one segment. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export async function send(route, { query = {}, body, headers, signal, key = session.key } = {}) {
  const url = new URL(route, ROOT);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
  let response;
  try {
    response = await fetch(url, {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers: {
        ...(key && { authorization: `Bearer ${key}` }),
        ...(body && { "content-type": "application/json" }),
        ...headers,
      },
      cache: "no-store",
      signal,
    });
  } catch {
    signal?.throwIfAborted();
    throw new Problem(0, "The gateway cannot be reached.");
  }
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  const problem = new Problem(
    response.status,
    detail ?? `The gateway answered ${response.status}.`,
  );
  if (response.status === 401 && key === session.key) {
    dispatchEvent(new CustomEvent("refused", { detail: problem.message }));
  }
  throw problem;
}

export async function request(route, options) {
  return parse(await (await send(route, options)).text());
}

/** Follows `next` until there are `most` items. A filtered page may be short, or empty. */
export async function list(route, { query = {}, most = Infinity, signal } = {}) {
  const items = [];
  let next = query.cursor;
  do {
    const limit = Math.min(most - items.length, 200);
    const page = await request(route, { query: { ...query, cursor: next, limit }, signal });
    items.push(...page.items);
    next = page.next;
  } while (next && items.length < most);
  return { items, next };
}
