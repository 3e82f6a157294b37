"""Training in Chromium: a page from `mg.export.web` beside TensorFlow.js. Needs Playwright, Chromium and npm."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import REPEATS, Options, figure, isolated, print_head, print_row, verdict
from benchmarks.training import describe_losses
from benchmarks.workloads import WORKLOADS, Workload

GOAL, PAGE_GOAL_KB = 10, 150
TFJS_VERSION = "4.22.0"
BUNDLES = {
    "tfjs": "tf.es2017.min.js",  # with the backends cpu and webgl
    "tfjs-backend-wasm": "tf-backend-wasm.es2017.min.js",
    "tfjs-backend-webgpu": "tf-backend-webgpu.es2017.min.js",
}
BACKENDS = ("cpu", "wasm", "webgl", "webgpu")
SHARE_OF_EPOCHS = 20  # TensorFlow.js runs one in so many, or it would take minutes
PROBE_EPOCHS = 1  # enough to tell a backend that is several times slower than another

# From a click on Restart to the last epoch, with all the drawing that the page does meanwhile.
RESTART = """() => new Promise((done) => {
  const start = performance.now();
  new MutationObserver((_, observer) => {
    if (training.state === "running") return;
    observer.disconnect();
    done({ seconds: (performance.now() - start) / 1000, losses: training.history.loss });
  }).observe(document.getElementById("status"), { childList: true });
  document.getElementById("restart").click();
})"""


def write_page(workload: Workload, path: Path) -> None:
    import minigrad as mg
    from benchmarks.runners.ours import build_model, build_optimizer, loss_setting

    model = build_model(workload, "cpu")
    settings = {"optimizer": build_optimizer(workload, model), "epochs": workload.epochs, "batch_size": workload.batch}
    mg.export.web(model, *workload.data(), path, **loss_setting(workload), **settings)


def time_ours(browser: Any, workload: Workload, path: Path) -> tuple[float, list[float]]:
    """Microseconds a step, and each epoch's loss."""
    with browser.new_page() as page:
        page.goto(path.as_uri())
        page.uncheck("#slow")
        page.wait_for_function("window.training?.state === 'finished'", timeout=0)
        runs = [page.evaluate(RESTART) for _ in range(REPEATS)]
    return min(run["seconds"] for run in runs) / workload.steps * 1e6, runs[0]["losses"]


def time_peer(
    browser: Any, folder: Path, workload: Workload, backend: str, epochs: int, repeats: int
) -> tuple[float, list[float]] | None:
    """The same for TensorFlow.js, in the faster of `model.fit` and a loop of one's own. None with no such backend."""
    x, y = workload.data()
    work = {
        "layers": [[*layer.arguments, layer.activation or "linear"] for layer in workload.layers],
        "weights": [array.tolist() for layer in workload.weights() for array in layer],
        "x": x.tolist(),
        "y": y.tolist(),
        **{name: getattr(workload, name) for name in ("loss", "optimizer", "lr", "batch")},
        "epochs": epochs,
    }
    with browser.new_page() as page:
        page.goto((folder / "tfjs.html").as_uri())
        if not page.evaluate("useBackend", backend):
            return None
        runs = [
            [page.evaluate("timeTraining", {**work, "form": form}) for _ in range(1 + repeats)][1:]
            for form in ("fit", "loop")
        ]
    best = min((run for form in runs for run in form), key=lambda run: run["seconds"])
    return best["seconds"] / (epochs * workload.rows // workload.batch) * 1e6, best["losses"]


def fetch_peer(folder: Path) -> None:
    packages = [f"@tensorflow/{name}@{TFJS_VERSION}" for name in BUNDLES]
    subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--prefix", folder, *packages], check=True)
    scripts = [f"node_modules/@tensorflow/{name}/dist/{file}" for name, file in BUNDLES.items()]
    scripts.append(Path(__file__).with_name("web_tfjs.js").as_uri())
    (folder / "tfjs.html").write_text("".join(f'<script src="{script}"></script>' for script in scripts))


def compare(browser: Any, folder: Path, workload: Workload) -> None:
    path = folder / f"{workload.name}.html"
    isolated("benchmarks.web:write_page", workload, path)
    ours, our_losses = time_ours(browser, workload, path)
    probes = {name: time_peer(browser, folder, workload, name, PROBE_EPOCHS, 1) for name in BACKENDS}
    times = {name: probe[0] for name, probe in probes.items() if probe}
    epochs = workload.epochs // SHARE_OF_EPOCHS
    losses = {"minigrad": np.array(our_losses[:epochs])}
    for name in [name for name in times if times[name] < 4 * min(times.values())]:
        times[name], curve = time_peer(browser, folder, workload, name, epochs, REPEATS)
        losses[name] = np.array(curve)
    size = path.stat().st_size / 1000
    print_row(
        workload.name,
        ours,
        *(times.get(name, "absent") for name in BACKENDS),
        *verdict(min(times.values()) / ours, GOAL),
        f"{figure(size)}, {'met' if size < PAGE_GOAL_KB else 'MISSED'}",
        describe_losses(losses),
    )


def web(options: Options) -> None:
    names, chromium = options.chosen("iris", "cars"), shutil.which("chromium") or shutil.which("chromium-browser")
    if not names:
        return
    if not (chromium and shutil.which("npm")):
        return print("\nThe web suite is skipped: it needs Chromium and npm on the PATH.")
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        fetch_peer(Path(folder))
        # TensorFlow.js fetches its WebAssembly, which a page in a file may not do without this flag.
        browser = playwright.chromium.launch(executable_path=chromium, args=["--allow-file-access-from-files"])
        print_head(
            f"In Chromium {browser.version} beside TensorFlow.js {TFJS_VERSION}, in microseconds a step",
            ["", "minigrad", *BACKENDS, "ratio", "goal", f"page with data, KB (goal {PAGE_GOAL_KB})", "losses"],
        )
        for name in names:
            compare(browser, Path(folder), WORKLOADS[name])
