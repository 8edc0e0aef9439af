// Fetches the page periodically and patches the DOM where it differs. Also submits forms as JSON.

import { requestJson, showNotice } from "./requests.js";

const REFRESH_INTERVAL_MS = 2000;
const REQUEST_TIMEOUT_MS = 10000;

let lastRefreshTime = new Date();
let isStale = false;
let latestRequestId = 0;

const getNodeKey = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

// Makes `current` match `updated`. Preserves form input, open <details>, and elements with `data-client-rendered`.
function patchNode(current, updated) {
  if (current.nodeType !== Node.ELEMENT_NODE) {
    if (current.nodeValue !== updated.nodeValue) current.nodeValue = updated.nodeValue;
    return;
  }
  if (current.hasAttribute("data-client-rendered") || current.isEqualNode(updated)) return;
  patchAttributes(current, updated);
  patchChildren(current, updated);
}

function patchAttributes(current, updated) {
  for (const name of current.getAttributeNames()) {
    if (name !== "open" && !updated.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of updated.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
}

function patchChildren(current, updated) {
  const unmatchedByKey = new Map();
  for (const child of current.childNodes) {
    const key = getNodeKey(child);
    if (!unmatchedByKey.has(key)) unmatchedByKey.set(key, []);
    unmatchedByKey.get(key).push(child);
  }
  const children = [...updated.childNodes].map((child) => {
    const match = unmatchedByKey.get(getNodeKey(child))?.shift();
    if (match) patchNode(match, child);
    return match ?? child;
  });
  for (const child of [...unmatchedByKey.values()].flat()) child.remove();
  let cursor = current.firstChild;
  for (const child of children) {
    if (child === cursor) cursor = cursor.nextSibling;
    else current.insertBefore(child, cursor);
  }
}

export async function refreshPage() {
  const liveRegion = document.getElementById("live");
  const requestId = ++latestRequestId;
  if (!liveRegion || document.hidden) return;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
    if (response.status === 401) {
      location.reload();
      return;
    }
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (requestId === latestRequestId) patchNode(liveRegion, page.getElementById("live"));
    if (isStale) showNotice("");
    lastRefreshTime = new Date();
    isStale = false;
  } catch {
    isStale = true;
    showNotice(`The center cannot be reached. This page was last updated at ${lastRefreshTime.toLocaleTimeString()}.`);
  }
}

async function refreshPeriodically() {
  await refreshPage();
  setTimeout(refreshPeriodically, REFRESH_INTERVAL_MS);
}

async function submitForm(event) {
  const form = event.target;
  if (!form.dataset.post) return;
  event.preventDefault();
  if (form.inert) return;
  form.inert = true;
  try {
    await requestJson(form.dataset.post, "POST", Object.fromEntries(new FormData(form)));
    showNotice("");
    if ("reload" in form.dataset) {
      location.reload();
      return;
    }
    form.reset();
    await refreshPage();
  } catch (error) {
    showNotice(error.message);
  } finally {
    form.inert = false;
  }
}

document.addEventListener("submit", submitForm);
document.addEventListener("change", ({ target }) => target.closest("form[data-auto-submit]")?.submit());
document.addEventListener("click", ({ target }) => {
  if (target.closest("[data-print]")) print();
});
document.addEventListener("visibilitychange", refreshPage);
setTimeout(refreshPeriodically, REFRESH_INTERVAL_MS);
