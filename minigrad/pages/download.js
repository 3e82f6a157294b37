// Save the model as it is now, in a file that `mg.load` opens.
async function downloadModel(machine, { header, tensors }) {
  const file = new Blob([await unpack(header), ...tensors.map(machine.bytes)], { type: "application/octet-stream" });
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "model.safetensors" });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
