// Runs the WebAssembly image under Node.js, with standard input and output as its link.
const fs = require("node:fs");
const [image, partition] = process.argv.slice(1);
const view = (start, count) => new Uint8Array(instance.exports.memory.buffer, start, count);
const host = {
  load: (start, count) => view(start, count).set(fs.readFileSync(partition)),
  read: (start, count) => fs.readSync(0, view(start, count)),
  write: (start, count) => fs.writeSync(1, view(start, count)),
};
const instance = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync(image)), { host });
instance.exports.serve();
