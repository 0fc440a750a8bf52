// As runner.c, for WebAssembly. All its memory lies above 2 GiB, where an address taken as signed is negative.
import { readFileSync, writeFileSync } from "node:fs";

const manifest = JSON.parse(readFileSync("export.json"));
const { memory, ...net } = (await WebAssembly.instantiate(readFileSync("net.wasm"))).instance.exports;
const WORDS = 2 + manifest.max_rank;
const bytesAt = (start, count) => new Uint8Array(memory.buffer, Number(start), Number(count));
const tensor = (array, number) => new BigInt64Array(memory.buffer, array + 8 * WORDS * number, WORDS);

let top = 2 ** 31;
function allocate(bytes, content) {
  const start = Math.ceil(top / 64) * 64;
  top = start + Number(bytes);
  memory.grow(Math.max(0, Math.ceil((top - memory.buffer.byteLength) / 65536)));
  content ? bytesAt(start, bytes).set(content) : bytesAt(start, bytes).fill(255);
  return start;
}

function check(status) {
  if (status === 0) return;
  const text = bytesAt(net.net_message(status), 1024);
  console.error(new TextDecoder().decode(text.subarray(0, text.indexOf(0))));
  process.exit(1);
}

const [weights, model, answer] = [readFileSync("net.weights"), allocate(8), allocate(8)];
check(net.net_init(model, allocate(weights.length, weights), BigInt(weights.length)));

const [inputs, outputs] = [manifest.inputs, manifest.outputs].map((side) => allocate(8 * WORDS * side.length));
let rest = readFileSync("inputs");
const take = (count) => ([rest.subarray(0, count), (rest = rest.subarray(count))])[0];
manifest.inputs.forEach((_, number) => {
  const [bytes, ...shape] = new BigInt64Array(Uint8Array.from(take(8 * (WORDS - 1))).buffer);
  const data = allocate(bytes, take(Number(bytes)));
  tensor(inputs, number).set([BigInt(data), bytes, ...shape]);
});

check(net.net_plan(model, inputs, outputs, answer));
manifest.outputs.forEach((_, number) => {
  const data = allocate(tensor(outputs, number)[1]);
  tensor(outputs, number)[0] = BigInt(data);
});
const [arenaBytes] = new BigInt64Array(memory.buffer, answer, 1);
check(net.net_run_in(model, inputs, outputs, allocate(arenaBytes), arenaBytes));

const parts = manifest.outputs.flatMap((_, number) => [
  bytesAt(outputs + 8 * WORDS * number + 8, 8 * (WORDS - 1)),
  bytesAt(...tensor(outputs, number)),
]);
writeFileSync("outputs", Buffer.concat(parts));
