"""The WebAssembly target. `module.py` compiles traces, and `runtime.js` runs the result in a browser."""

from pathlib import Path

RUNTIME = Path(__file__).with_name("runtime.js")
