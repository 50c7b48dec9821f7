// Requests to the controller that served this page, with its token if it needs one.

import { load, store } from "./storage.js";

const defaultTimeoutMs = 5000;

/** The controller has answered with an error. */
export class Refusal extends Error {
  constructor(status, { error, hint }) {
    super(hint ? `${error} (${hint})` : error);
    this.status = status;
  }
}

/** No whole answer has come. */
export class NoAnswer extends Error {}

let token = load("sessionStorage", "token") ?? "";

export const hasToken = () => token !== "";

export function setToken(text) {
  // `fetch` would throw on such a header, which would look like no answer. No valid token has these characters.
  token = text.trim().replace(/[^!-~]/g, "%");
  store("sessionStorage", "token", token);
}

/** Takes `#token=…` out of the address, so that it is neither on the screen nor in a bookmark. */
export function takeTokenFromAddress() {
  const given = /^#token=(.*)$/.exec(location.hash)?.[1];
  if (given === undefined) return;
  history.replaceState(null, "", location.pathname + location.search);
  setToken(given.replace(/%([0-9a-f]{2})/gi, (_, code) => String.fromCharCode(parseInt(code, 16))));
}

const parse = (bytes) => JSON.parse(new TextDecoder().decode(bytes));

async function request(path, { headers = {}, timeoutMs = defaultTimeoutMs, ...options } = {}) {
  if (hasToken()) headers.Authorization = `Bearer ${token}`;
  let response, bytes;
  try {
    response = await fetch(`v1/${path}`, { ...options, headers, signal: AbortSignal.timeout(timeoutMs) });
    bytes = await response.arrayBuffer();
  } catch (error) {
    throw new NoAnswer(error.message);
  }
  if (response.ok) return bytes;
  if (!response.headers.get("Content-Type")?.includes("json")) throw new NoAnswer(`status ${response.status}`);
  throw new Refusal(response.status, parse(bytes));
}

export const getDocument = async (path) => parse(await request(path));

export const getBatch = (query) => request(`telemetry?${new URLSearchParams(query)}`, { timeoutMs: 60_000 });

export async function post(path, settings, timeoutMs = 60_000) {
  const headers = { "Content-Type": "application/json" };
  return parse(await request(path, { method: "POST", headers, body: JSON.stringify(settings), timeoutMs }));
}
