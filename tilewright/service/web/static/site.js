// The server draws the pages. This submits and cancels jobs through the API, and keeps the live parts fresh.

import { act, element, get, post } from "./api.js";
import { setUpForm } from "./form.js";
import { localize, stayFresh } from "./live.js";

async function showFleet(cards) {
  const fleet = await get("/v1/fleet");
  const card = ({ key, workers }) =>
    element("div", element("dt", key), element("dd", `${workers} worker${workers === 1 ? "" : "s"}`));
  cards.replaceChildren(...(fleet.length ? fleet.map(card) : ["No worker has joined the cluster."]));
}

const cards = document.getElementById("fleet");
if (cards) showFleet(cards).catch((error) => cards.replaceChildren(error.message));

document.addEventListener("click", ({ target: button }) => {
  if (!button.dataset?.cancel) return;
  act(button, button.nextElementSibling, () => post(`/v1/jobs/${button.dataset.cancel}/cancel`, {}));
});

localize(document);
if (!document.getElementById("submit")) await stayFresh(); // A job's page gets its form when the job has ended.
const form = document.getElementById("submit");
if (form) setUpForm(form);
stayFresh();
