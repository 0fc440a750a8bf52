// Keeps the live parts of a page fresh. They change in place, so scrolling, focus and selections stay.

import { address } from "./api.js";

const REFRESH_MS = 1000;

// Only the browser knows the reader's time zone, and the address that a proxy serves under.
export function localize(root) {
  for (const time of root.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  }
  for (const code of root.querySelectorAll(".use")) {
    code.textContent = code.textContent.replace(/, db='http[^']*'/, `, db='${location.origin}'`);
  }
}

const corresponds = (old, fresh) => old.nodeName === fresh.nodeName && old.id === fresh.id;

function update(old, fresh) {
  if (old.isEqualNode(fresh) || old.nodeName === "OUTPUT") return; // An output is the script's own.
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  const unused = [...old.childNodes];
  let previous = null;
  for (const child of [...fresh.childNodes]) {
    const at = unused.findIndex((each) => corresponds(each, child));
    if (at < 0) {
      old.insertBefore(child, previous ? previous.nextSibling : old.firstChild);
      previous = child;
    } else {
      const passed = unused.splice(0, at + 1);
      previous = passed.pop();
      for (const gone of passed) gone.remove();
      update(previous, child);
    }
  }
  for (const gone of unused) gone.remove();
}

async function refresh() {
  const response = await fetch(address(location.pathname + location.search));
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  localize(fresh);
  const focused = document.querySelector("[data-live] :focus");
  const top = focused?.getBoundingClientRect().top;
  for (const part of fresh.querySelectorAll("[data-live]")) update(document.getElementById(part.id), part);
  // The browser holds what is at the top of the window, which may lie above a new row.
  if (focused?.isConnected && top >= 0 && top < innerHeight) scrollBy(0, focused.getBoundingClientRect().top - top);
}

export async function stayFresh() {
  while (document.querySelector("[data-live=true]")) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (document.hidden) continue; // Drawing a page takes time from the kernels being measured.
    document.getElementById("outage").hidden = await refresh().then(() => true, () => false);
  }
}
