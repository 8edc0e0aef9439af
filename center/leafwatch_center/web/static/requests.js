// JSON requests to the center, and the banner that reports their errors.

const notice = document.getElementById("notice");

// An empty text hides the banner.
export function showNotice(text) {
  notice.textContent = text;
  notice.hidden = !text;
}

// On failure, throws an Error whose message is the response's `detail`.
export async function requestJson(url, method = "GET", body = undefined) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The center cannot be reached, so nothing was saved.");
  });
  const content = await response.json().catch(() => null);
  if (!response.ok) throw new Error(content?.detail ?? `The center returned HTTP ${response.status}.`);
  return content;
}
