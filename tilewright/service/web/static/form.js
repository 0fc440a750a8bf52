// The form that submits a job. It uploads the model at once, and then asks for each of its free sizes.

import { act, address, element, get, post } from "./api.js";

const isFree = (size) => typeof size !== "number";
const numbersIn = (text) => text.match(/\d+/g) ?? [];

// Inputs that share a dimension's name share its size.
function labelOf({ name, shape }, axis) {
  return /[a-z]/i.test(shape[axis] ?? "") ? shape[axis] : `${name}, axis ${axis}`;
}

// "--shape ids=1x16,64 mask = 1 x 16, 64". Without an x, as many numbers as the input has axes are one shape.
function readShapes(text, inputs) {
  const shapes = {};
  const entry = /([^\s,;=]+)\s*=\s*(scalar|[[(]?\d+(?:[\sx×,]+\d+(?![^\s,;]*\s*=))*[\])]?)(?![^\s,;])/gi;
  const rest = text.replace(/--shape[\s=]/g, " ").replace(entry, (_, name, sizes) => {
    const rank = inputs.find((input) => input.name === name)?.shape?.length;
    const isList = !/[x×a]/i.test(sizes) && (/^[[(]/.test(sizes) || numbersIn(sizes).length === rank);
    const axes = isList ? numbersIn(sizes) : sizes.split(/[x×]/i).map((axis) => numbersIn(axis).join() || axis);
    shapes[name] = [...(shapes[name] ?? []), ...combinations(axes)];
    return "";
  });
  const stray = rest.match(/[^\s,;]+/);
  if (stray) throw new Error(`"${stray[0]}" is no input name with a shape in numbers.\nTry: input_ids=1x128`);
  return shapes;
}

// Every shape that has one of the listed sizes on each axis.
function combinations(axes) {
  const listed = axes.map((axis) => numbersIn(String(axis)).map(Number)).filter((sizes) => sizes.length);
  return listed.reduce((shapes, sizes) => shapes.flatMap((shape) => sizes.map((size) => [...shape, size])), [[]]);
}

export function setUpForm(form) {
  const { model, title, data, inputs: samples, shapes, budget, target, threads, trials, precision } = form.elements;
  const { max_error: bound, samples: realInputs } = form.elements;
  const [button, output] = [form.querySelector("button"), form.querySelector("output")];
  const earlier = JSON.parse(form.dataset.request);
  const sizes = new Map(); // A field for each free dimension, by its label.
  let digest = earlier.model;
  let inputs = null;

  const hasSamples = () => samples.files.length || realInputs.files.length || earlier.inputs || earlier.samples?.length;

  async function upload(file, say) {
    const progress = (share) => say(`Uploading ${file.name}: ${Math.round(100 * share)}%`);
    return (await post("/v1/uploads", file, progress)).digest;
  }

  async function readModel(say) {
    digest ??= await upload(model.files[0], say);
    say("Reading the model");
    inputs = await get(`/v1/uploads/${digest}/inputs`);
    say("");
    askForSizes();
  }

  function askForSizes() {
    for (const input of inputs) {
      input.shape?.forEach((size, axis) => {
        if (!isFree(size)) return;
        const field = element("input");
        field.placeholder = axis ? "128, or several: 16, 128" : "1, or several: 1, 8";
        field.pattern = String.raw`[\s,]*\d[\d\s,]*`;
        sizes.set(labelOf(input, axis), field);
      });
    }
    const shown = ({ name, shape }) => `${name}: ${shape?.map((size) => size ?? "?").join(" × ") ?? "any shape"}`;
    const list = element("p", "Inputs ", ...inputs.map((input) => element("code", shown(input))));
    const labelled = ([label, field]) => element("label", element("span", `Size of ${label}`), field);
    const fields = element("div", ...[...sizes].map(labelled));
    fields.className = "fields";
    form.querySelector("#sizes").replaceChildren(list, fields);
  }

  // Sizes overrule whole shapes, which may be an earlier job's. Inputs pair up, once for each combination of the sizes.
  function chosenShapes() {
    const chosen = readShapes(shapes.value, inputs);
    const given = [...sizes].filter(([, field]) => field.value.trim());
    const points = combinations(given.map(([, field]) => field.value));
    for (const input of inputs) {
      if (!input.shape?.some(isFree)) continue;
      const place = (axis) => given.findIndex(([label]) => label === labelOf(input, axis));
      const open = input.shape.findIndex((size, axis) => isFree(size) && place(axis) < 0);
      if (open < 0) {
        const shapeAt = (point) => input.shape.map((size, axis) => (isFree(size) ? point[place(axis)] : size));
        chosen[input.name] = points.map(shapeAt);
      } else if (!shapes.value.trim() && !hasSamples()) {
        sizes.get(labelOf(input, open)).focus();
        throw new Error(`Give a size for ${labelOf(input, open)}: tuning needs one for each free dimension.`);
      }
    }
    return chosen;
  }

  async function submit(say) {
    if (!inputs) await readModel(say);
    const request = {
      ...earlier,
      model: digest,
      name: title.value.trim() || (model.files[0]?.name.replace(/(?<=.)\.onnx$/i, "") ?? earlier.name),
      shapes: chosenShapes(),
      budget: budget.value,
      target: target.value.trim() || null,
      threads: threads.valueAsNumber || null,
      trials: trials.valueAsNumber || null,
      precision: precision.value,
      max_error: bound.value === "" ? null : bound.valueAsNumber,
      samples: bound.valueAsNumber && !realInputs.files.length ? (earlier.samples ?? []) : [],
      external_data: { ...earlier.external_data },
    };
    if (samples.files.length) request.inputs = await upload(samples.files[0], say);
    for (const file of realInputs.files) request.samples.push(await upload(file, say));
    for (const file of data.files) request.external_data[file.name] = await upload(file, say);
    const job = await post("/v1/jobs", request);
    say("");
    location.assign(address(`/jobs/${job.id}`));
  }

  // A cluster may be slow to answer, so no page waits for it.
  async function offerTargets() {
    const fleet = await get("/v1/fleet").catch(() => []);
    const names = new Set([...fleet.map((pool) => pool.target), "all"]);
    target.list.replaceChildren(...[...names].map((name) => new Option(name)));
  }

  function fillFromEarlier() {
    title.value = earlier.name;
    for (const field of [budget, target, threads, trials, precision, bound]) field.value = earlier[field.name] ?? "";
    const entries = Object.entries(earlier.shapes);
    const written = ([name, all]) => all.map((shape) => `${name}=${shape.join("x") || "scalar"}`);
    shapes.value = entries.flatMap(written).join(" ");
    form.querySelector("details").open = entries.length > 0;
    act(button, output, readModel);
  }

  model.addEventListener("change", () => {
    digest = model.files.length ? undefined : earlier.model;
    inputs = null;
    sizes.clear();
    form.querySelector("#sizes").replaceChildren();
    if (digest || model.files.length) act(button, output, readModel);
  });
  target.addEventListener("focus", offerTargets, { once: true });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    act(button, output, submit);
  });
  if (earlier.model) fillFromEarlier();
}
