// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Calls the page's program, whose side of this is `routes.py`.

const PATIENCE_MS = 30000;

export class LostError extends Error {
  message = "The page's program does not answer. The page keeps trying.";
}

// The file is no longer the one that this tab shows.
export class StaleError extends Error {}

export function address(route, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  return `api/${route}?${new URLSearchParams(given)}`;
}

export async function call(route, query, options) {
  let response, text;
  try {
    response = await fetch(address(route, query), options);
    text = await response.text();
  } catch {
    throw new LostError();
  }
  if (response.ok) return JSON.parse(text);
  // Only a proxy answers with these.
  if (response.status > 500) throw new LostError();
  throw new (response.status === 409 ? StaleError : Error)(text);
}

export function post(route, fields, options) {
  const headers = { "content-type": "application/json" };
  const body = JSON.stringify(fields);
  return call(route, {}, { method: "POST", headers, body, ...options });
}

// For a request that others wait for.
export const impatient = () => ({ signal: AbortSignal.timeout(PATIENCE_MS) });

// Returns a function that runs what it is given, one at a time.
export function makeQueue() {
  let last = Promise.resolve();
  return (task) => {
    const result = last.then(task);
    last = result.catch(() => {});
    return result;
  };
}
