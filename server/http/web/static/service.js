// Requests to the service. URLs are relative, so that the page works under a proxy's prefix.

// What a proxy means by a status. Its own replies are not JSON.
const PROXY_CODES = { 413: "upload_too_large", 502: "unreachable", 503: "unreachable", 504: "unreachable" };

// `code` is the service's, or one of the page's own: unreachable, silent, unreadable_file.
export class Failure extends Error {
  constructor(code, message = "", retryAfter = 0) {
    super(message);
    this.code = code;
    this.retryAfter = retryAfter; // seconds
  }
}

// Resolves to the reply and its stages in ms.
export async function request(path, { file, key, signal }) {
  // A header holds bytes, and the service compares a key's UTF-8.
  const headers = key ? { authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};
  let response, text;
  try {
    response = await fetch(path, { method: file ? "POST" : "GET", body: file, headers, signal });
    text = await response.text();
  } catch (error) {
    if (error.name === "TimeoutError") throw new Failure("silent");
    // fetch fails in one way, whether the service has gone or the file has.
    throw await Promise.resolve(file?.slice(0, 1).arrayBuffer()).then(
      () => new Failure("unreachable"),
      () => new Failure("unreadable_file"),
    );
  }
  const retryAfter = Number(response.headers.get("retry-after")) || 0;
  if (!response.headers.get("content-type")?.includes("json")) {
    const code = retryAfter ? "overloaded" : PROXY_CODES[response.status];
    throw new Failure(code, `the service gave no usable answer (status ${response.status})`, retryAfter);
  }
  const reply = JSON.parse(text);
  if (!response.ok) throw new Failure(reply.code, reply.error, retryAfter);
  return { reply, stages: stages(response.headers.get("server-timing") ?? "") };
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
