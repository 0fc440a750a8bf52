// Runs $name once on inputs full of ones, and prints each output's shape and first values.
//
//     $build
//     node example.mjs [$name.weights]
import { readFileSync } from "node:fs";

const beside = (file) => new URL(file, import.meta.url);
const { instance } = await WebAssembly.instantiate(readFileSync(beside("$name.wasm")));
const { memory, __heap_base, ${name}_init, ${name}_plan, ${name}_run_in, ${name}_message } = instance.exports;

const INPUTS = [
$inputs
];
const OUTPUTS = [
$outputs
];

// A tensor of $name.h, in 64-bit words: the address of its data, its bytes, and its shape.
const WORDS = 2 + $max_rank;
const tensor = (array, number) => new BigInt64Array(memory.buffer, array + 8 * WORDS * number, WORDS);

// Growing the memory voids every view of it, so none is kept.
let top = __heap_base.value;
function allocate(bytes) {
  const start = Math.ceil(top / 64) * 64;
  top = start + Number(bytes);
  memory.grow(Math.max(0, Math.ceil((top - memory.buffer.byteLength) / 65536)));
  return start;
}

function check(status) {
  if (status === 0) return;
  const text = new Uint8Array(memory.buffer, ${name}_message(status));
  console.error("error:", new TextDecoder().decode(text.subarray(0, text.indexOf(0))));
  process.exit(1);
}

const file = readFileSync(process.argv[2] ?? beside("$name.weights"));
const [model, weights] = [allocate(16), allocate(file.length)];
new Uint8Array(memory.buffer, weights).set(file);
check(${name}_init(model, weights, BigInt(file.length)));

const [inputs, outputs] = [INPUTS, OUTPUTS].map((side) => allocate(8 * WORDS * side.length));
INPUTS.forEach(({ type, shape, one }, number) => {
  const count = shape.reduce((a, b) => a * b, 1);
  const data = allocate(count * type.BYTES_PER_ELEMENT);
  new type(memory.buffer, data, count).fill(one);
  tensor(inputs, number).set([data, count * type.BYTES_PER_ELEMENT, ...shape].map(BigInt));
});

const answer = allocate(8);
check(${name}_plan(model, inputs, outputs, answer));
let [arenaBytes] = new BigInt64Array(memory.buffer, answer, 1);
const elements = (shape) => shape.filter((size) => size >= 0).reduce((a, b) => a * Number(b), 1);

// Where shapes depend on data, only a run finds out how much memory it takes.
let status;
do {
  OUTPUTS.forEach(({ type }, number) => {
    const bytes = elements([...tensor(outputs, number).subarray(2)]) * type.BYTES_PER_ELEMENT;
    const data = allocate(bytes);
    tensor(outputs, number).set([data, bytes].map(BigInt));
  });
  const arena = allocate(arenaBytes);
  status = ${name}_run_in(model, inputs, outputs, arena, arenaBytes);
  if (status === $NO_MEMORY) [arenaBytes] = new BigInt64Array(memory.buffer, arena, 1);
} while (status === $SMALL_BUFFER || status === $NO_MEMORY);
check(status);

OUTPUTS.forEach(({ label, type }, number) => {
  const [data, , ...shape] = Array.from(tensor(outputs, number), Number);
  const values = new type(memory.buffer, data, Math.min(4, elements(shape)));
  console.log([label, "[" + shape.filter((size) => size >= 0).join(", ") + "]", ...values].join(" "));
});
