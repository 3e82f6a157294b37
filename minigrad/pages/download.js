// Save the model as it is now, in a file that `mg.load` opens.
async function downloadModel(machine, { header, tensors }) {
  // Weights are copied at once, so that all are of the same step. Text is a packed constant.
  const parts = [header, ...tensors].map((part) => (typeof part === "string" ? unpack(part) : machine.bytes(part).slice()));
  const file = new Blob(await Promise.all(parts), { type: "application/octet-stream" });
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "model.safetensors" });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
