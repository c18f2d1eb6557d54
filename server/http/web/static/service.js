// Requests to the service. URLs are relative, so that the page works under a proxy's prefix.

const AT_ONCE = 3;
const PASSING = new Set(["starting", "preparing", "overloaded"]);
const waiting = [];
let running = 0;

export class Refused extends Error {
  constructor({ error, code }) {
    super(error);
    this.code = code;
  }
}

// Resolves to the reply and its stages in ms. A 503 that will pass is told to `onWait`, and asked again.
export async function request(path, { body, key, signal, onWait }) {
  // A header holds bytes, and the service compares a key's UTF-8.
  const headers = key ? { authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};
  for (;;) {
    const response = await fetch(path, { method: body ? "POST" : "GET", body, headers, signal }).catch(() => {
      throw new Error("the service cannot be reached, or the file has changed since it was picked");
    });
    const reply = await response.json().catch(() => ({ error: `the reply, of status ${response.status}, is not JSON` }));
    signal.throwIfAborted();
    if (!reply.error) return { reply, stages: stages(response.headers.get("server-timing") ?? "") };
    if (!PASSING.has(reply.code)) throw new Refused(reply);
    onWait(reply.error);
    await new Promise((resume) => setTimeout(resume, 1000 * (Number(response.headers.get("retry-after")) || 1)));
  }
}

// A folder of photos dropped at once should not fill the service's queue.
export async function inTurn(job) {
  if (running < AT_ONCE) running++;
  else await new Promise((start) => waiting.push(start));
  try {
    return await job();
  } finally {
    if (waiting.length) waiting.shift()();
    else running--;
  }
}

// The key itself stays out of the line, which may be pasted anywhere.
export function curlLine(path, fileName, keyed) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const file = `@${fileName === "-" ? "./-" : fileName.replace(/\p{Cc}/gu, "?")}`;
  const key = keyed ? ' -H "Authorization: Bearer $DCFORMER_API_KEY"' : "";
  const url = new URL(path, location.href);
  return `curl${key} --data-binary ${quoted(file)} ${quoted(url.origin + url.pathname + url.search)}`;
}

function stages(header) {
  return new Map([...header.matchAll(/(\w+);dur=([\d.]+)/g)].map(([, stage, taken]) => [stage, Number(taken)]));
}
