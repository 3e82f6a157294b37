// Runs what `WasmModule.compile` made.
//
//   const machine = await instantiate(module);
//   machine.write(f.arguments[0], [1, 2]);
//   if (machine.run(f)) machine.read(f.outputs[0]);

async function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

async function instantiate(module) {
  const PAGE_BYTES = 65536;
  const ARRAYS = {
    bool: Uint8Array, float32: Float32Array, float64: Float64Array,
    int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
    uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
  };
  const [code, image] = await Promise.all([unpack(module.code), unpack(module.image)]);
  const memory = new WebAssembly.Memory({ initial: Math.ceil(module.size / PAGE_BYTES) });
  const stack = new WebAssembly.Global({ value: "i32", mutable: true }, module.stack);
  const { instance } = await WebAssembly.instantiate(code, { env: { __linear_memory: memory, __stack_pointer: stack } });
  const { exports } = instance;

  const view = ({ address, dtype, size }) => new ARRAYS[dtype](memory.buffer, address, size);
  const machine = {
    // Give every variable the value that it had in Python.
    reset: () => new Uint8Array(memory.buffer).set(image),
    // Whether every check passed. If one failed, no variable has changed.
    run: ({ name }) => exports[name]() === 0,
    // The elements of a region, or some of them, as numbers.
    read: (region, start, stop) => Array.from(view(region).subarray(start, stop), Number),
    write: (region, numbers) => view(region).set(region.dtype.endsWith("int64") ? numbers.map(BigInt) : numbers),
    // The memory of a region itself, not a copy.
    bytes: (region) => new Uint8Array(memory.buffer, region.address, view(region).byteLength),
  };
  machine.reset();
  return machine;
}
