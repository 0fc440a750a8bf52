// The server draws the pages. This submits and cancels jobs through the API, and keeps the live parts fresh.

const REFRESH_MS = 1000;
const TOKEN = "tilewright-write-token";

class Refusal extends Error {
  constructor(status, { error, remedy }) {
    super(remedy ? `${error}\nTry: ${remedy}` : error);
    this.lacksToken = (status === 401 || status === 403) && error.includes("token");
  }
}

// A page that was opened with a password in its address may not request addresses relative to that one.
const address = (path) => location.origin + path;

// Only XMLHttpRequest tells how far an upload has got.
function send(path, body, onProgress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", address(path));
    request.responseType = "json";
    request.setRequestHeader("Content-Type", body instanceof Blob ? "application/octet-stream" : "application/json");
    const token = sessionStorage.getItem(TOKEN);
    if (token) request.setRequestHeader("Authorization", `Bearer ${token}`);
    request.upload.onprogress = (event) => onProgress?.(event.loaded / event.total);
    request.onerror = () => reject(new Error("The service does not answer, or has cut off too large a file."));
    request.onload = () => {
      if (request.status < 300) resolve(request.response);
      else if (request.response?.error) reject(new Refusal(request.status, request.response));
      else reject(new Error(`The service answers with status ${request.status}.`));
    };
    request.send(body instanceof Blob ? body : JSON.stringify(body));
  });
}

// Whoever signed in with the read token is asked for the other one, which this tab then keeps.
async function post(path, body, onProgress) {
  for (;;) {
    try {
      return await send(path, body, onProgress);
    } catch (error) {
      if (!error.lacksToken) throw error;
      sessionStorage.removeItem(TOKEN);
      const token = await askForToken();
      if (!token) throw error;
      sessionStorage.setItem(TOKEN, token);
    }
  }
}

function askForToken() {
  const dialog = document.querySelector("dialog");
  const form = dialog.querySelector("form");
  form.reset();
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "go" && form.elements.token.value.trim());
  });
}

// Does the work of a button, and tells in the output what it says, or why it failed.
async function act(button, output, work) {
  button.disabled = true;
  output.className = output.value = "";
  try {
    await work((text) => (output.value = text));
  } catch (error) {
    output.className = "refused";
    output.value = error.message;
  } finally {
    button.disabled = false;
  }
}

// "ids=1x16,64 mask=1x16,64" has an entry for each input.
function readShapes(text) {
  const entries = text.split(/\s+/).filter(Boolean).map((word) => {
    const match = /^(.+)=([^=]+)$/.exec(word);
    if (!match) throw new Error(`"${word}" is no input name with a shape.\nTry: input_ids=1x128`);
    return match.slice(1);
  });
  const shapes = Object.fromEntries(entries);
  if (Object.keys(shapes).length < entries.length) {
    throw new Error("An input is named twice.\nTry: input_ids=1x16,64,256 for several sizes");
  }
  return shapes;
}

async function submitJob(form, say) {
  const { model, data, inputs, shapes, budget, target, threads, trials, precision } = form.elements;
  const upload = async (file) => {
    const progress = (share) => say(`Uploading ${file.name}: ${Math.round(100 * share)}%`);
    return (await post("/v1/uploads", file, progress)).digest;
  };
  const request = {
    name: model.files[0].name.replace(/(?<=.)\.onnx$/i, ""),
    shapes: readShapes(shapes.value),
    budget: budget.value,
    target: target.value.trim() || null,
    threads: threads.valueAsNumber || null,
    trials: trials.valueAsNumber || null,
    precision: precision.value,
    model: await upload(model.files[0]),
    inputs: inputs.files.length ? await upload(inputs.files[0]) : null,
    external_data: {},
  };
  for (const file of data.files) request.external_data[file.name] = await upload(file);
  const job = await post("/v1/jobs", request);
  say("");
  location.assign(address(`/jobs/${job.id}`));
}

function localizeTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  }
}

async function refresh() {
  const response = await fetch(address(location.pathname + location.search));
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  localizeTimes(fresh);
  for (const part of fresh.querySelectorAll("[data-live]")) {
    const markup = part.outerHTML;
    if (drawn.get(part.id) !== markup) document.getElementById(part.id).replaceWith(part);
    drawn.set(part.id, markup);
  }
}

async function stayFresh() {
  while (document.querySelector("[data-live=true]")) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (document.hidden) continue; // Drawing a page takes time from the kernels being measured.
    document.getElementById("outage").hidden = await refresh().then(() => true, () => false);
  }
}

function element(name, ...children) {
  const made = document.createElement(name);
  made.append(...children);
  return made;
}

// A cluster may be slow to answer, so no page waits for it.
async function readFleet() {
  const response = await fetch(address("/v1/fleet"));
  const answer = await response.json();
  if (!response.ok) throw new Refusal(response.status, answer);
  return answer;
}

async function offerTargets({ target: input }) {
  const fleet = await readFleet().catch(() => []);
  const names = new Set([...fleet.map((pool) => pool.target), "all"]);
  input.list.replaceChildren(...[...names].map((name) => new Option(name)));
}

async function showFleet(cards) {
  const fleet = await readFleet();
  const card = ({ key, workers }) =>
    element("div", element("dt", key), element("dd", `${workers} worker${workers === 1 ? "" : "s"}`));
  cards.replaceChildren(...(fleet.length ? fleet.map(card) : ["No worker has joined the cluster."]));
}

localizeTimes(document);
const drawn = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.outerHTML]));
stayFresh();

const cards = document.getElementById("fleet");
if (cards) showFleet(cards).catch((error) => cards.replaceChildren(error.message));

document.querySelector("[list=targets]")?.addEventListener("focus", offerTargets, { once: true });

document.getElementById("submit")?.addEventListener("submit", (event) => {
  const form = event.target;
  event.preventDefault();
  act(form.querySelector("button"), form.querySelector("output"), (say) => submitJob(form, say));
});

document.addEventListener("click", ({ target: button }) => {
  if (!button.dataset?.cancel) return;
  act(button, button.nextElementSibling, () => post(`/v1/jobs/${button.dataset.cancel}/cancel`, {}));
});
