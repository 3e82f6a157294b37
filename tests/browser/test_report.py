"""The page of the `Report` callback, and the charts that it shares with exported pages."""

import subprocess
import sys
import time

import numpy as np

import minigrad as mg

MARKUP = "</script><img src=x>"
X = np.linspace(-1, 1, 8)[:, None]

STUCK_RUN = """
import sys, minigrad as mg
model = mg.nn.Dense(1, 1)
stuck = lambda epoch, logs: print("stuck", flush=True) or sys.stdin.read()
options = dict(loss=mg.losses.mse, optimizer=mg.optim.SGD(model.parameters(), 0.1), epochs=9, verbose=False)
mg.fit(model, [[1.0]], [[2.0]], callbacks=[mg.callbacks.Report(sys.argv[1]), stuck], compile=False, **options)
"""
LABELS = """svg => [...svg.querySelectorAll("text")].filter((text) => /\\d/.test(text.textContent)).map((text) => {
  const { x, width } = text.getBBox();
  return [text.textContent, x >= 0 && x + width <= svg.clientWidth];
})"""


def train(*callbacks, **options):
    model = mg.nn.Dense(1, 1)
    options |= {"loss": mg.losses.mse, "optimizer": mg.optim.SGD(model.parameters(), 0.1), "epochs": 3}
    mg.fit(model, X, 2 * X, callbacks=callbacks, verbose=False, **options)


def test_a_finished_run(page, path):
    def add_logs(epoch, logs):
        logs["flat"], logs["peak"] = 1.1268527 + 1e-7 * epoch, [1e9, 2, 0][epoch - 1]

    train(add_logs, mg.callbacks.Report(path, MARKUP), metrics={MARKUP: "mae"}, validation=0.25)
    page.goto(path.as_uri())
    assert page.inner_text("#status") == "Epoch 3 of 3: finished" and time.strftime("%Y") in page.inner_text("#time")
    assert page.inner_text("h1") == MARKUP and MARKUP in page.locator("figcaption").all_text_contents()
    assert [line.get_attribute("d").count("L") for line in page.locator("path.line").all()] == [2] * 6
    flat, peak = page.locator("svg").all()[-2:]
    labels = dict(flat.evaluate(LABELS))
    assert "1.1268529" in labels and all(labels.values())
    assert "logarithmic" in peak.text_content() and "logarithmic" not in flat.text_content()


def test_a_killed_run_is_not_shown_as_running(page, path):
    command = [sys.executable, "-c", STUCK_RUN, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "stuck\n"
        page.goto(path.as_uri())
        page.wait_for_selector("text=Epoch 1 of 9: running")
        process.kill()
    page.add_init_script("const now = Date.now; Date.now = () => now() + 10_000")  # for when the page reloads itself
    page.wait_for_selector("text=Epoch 1 of 9: no longer running")
    assert page.inner_text("#time").startswith("Last heard from")

    train(mg.callbacks.Report(path))
    page.wait_for_selector("text=Epoch 3 of 3: finished")


def test_a_spike_in_a_long_curve_of_an_exported_page(visit, path):
    model = mg.nn.Dense(1, 1)
    optimizer = mg.optim.SGD(model.parameters(), lambda step: mg.where(step == 12_345, 1000.0, 0.1))
    mg.export.web(model, X[:7], X[:7] ** 2, path, loss=mg.losses.mae, optimizer=optimizer, epochs=20_000)
    page = visit()
    losses, drawn = page.evaluate("[training.history.loss, thinned(training.history.loss)]")
    assert max(drawn["y"]) == max(losses) > 50 and len(drawn["y"]) < 1010
    assert "logarithmic" in page.locator(".chart").nth(1).text_content()
