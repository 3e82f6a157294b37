"""Exported pages, used in each browser as a reader would use them."""

import numpy as np
import pytest

import minigrad as mg
from examples.cars import __main__ as cars
from examples.iris import __main__ as iris
from examples.iris import flowers, lesson
from tests.browser.browsers import assert_same_history, cells, headline_number, type_in, wait

MARKUP = '</script><img src=x onerror="alert(1)"><!-- $data \u2028'
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(45, 3)).astype("float32")
Y = X @ [1.0, -2.0, 0.5]


def line(lr=0.05, **options):
    model = mg.nn.Dense(3, 1)
    return model, {"loss": mg.losses.mse, "optimizer": mg.optim.SGD(model.parameters(), lr), "epochs": 20, **options}


def assert_diverges(page, rate):
    """The loss stays finite, and falls far from its peak."""
    type_in(page, "Learning rate", rate)
    page.click("#restart")
    wait(page, "finished")
    assert page.inner_text("#note").startswith("Training diverged")
    loss = page.locator(".chart").nth(1).text_content()
    assert "logarithmic" in loss and "before training" in loss


def test_weights_terms_and_groups(visit, path):
    def objective(model, x, y):
        return (error := mg.losses.mse(model(x), y)) + 1, {"error": error}

    x = np.random.default_rng(0).normal(size=(50, 3))
    model, options = line(loss=None, objective=objective, sample_weight=np.arange(50), validation=0.2, seed=0)
    options["optimizer"] = mg.optim.SGD([model.bias, {"params": model.weight, "lr": 0.01}], 0.05)
    mg.export.web(model, x, x[:, 0], path, **options)
    assert_same_history(visit(), mg.fit(model, x, x[:, 0], verbose=False, **options))


def test_cars(visit, download, path, monkeypatch):
    histories = []
    monkeypatch.setattr(cars.lesson, "say_how_it_ran", lambda model, history: histories.append(history))
    cars.app(["--out", str(path.parent / "out"), "--no-plots"], standalone_mode=False)
    cars.app(["--web", str(path)], standalone_mode=False)
    page = visit()
    assert page.inner_text("#status") == "Epoch 500 of 500" and path.stat().st_size < 150_000
    assert_same_history(page, histories[0], rtol=1e-3)
    assert page.locator(".chart .dots").first.get_attribute("d").count("M") == 392
    page.get_by_label("horsepower", exact=True).fill("150")
    assert headline_number(page) == pytest.approx(mg.predict(mg.load(download()), [[150.0]]).item(), 1e-5)
    assert_diverges(page, "10")


def test_iris(visit, download, path):
    iris.app(["--web", str(path)], standalone_mode=False)
    page = visit()
    assert page.inner_text("#status") == "Epoch 500 of 500" and path.stat().st_size < 150_000
    assert page.inner_text("#note").startswith("Finished")
    mg.seed(lesson.SEED)
    model, (x, y) = lesson.build_model(), flowers.read_flowers(flowers.TRAIN_FILE)
    optimizer = mg.optim.SGD(model.parameters(), lesson.LEARNING_RATE)
    history = mg.fit(model, x, y, loss=mg.losses.cross_entropy, optimizer=optimizer, epochs=500, verbose=False)
    np.testing.assert_allclose(page.evaluate("training.history.loss"), history["loss"], rtol=0.02)
    np.testing.assert_allclose(page.evaluate("training.history.loss")[:20], history["loss"][:20], rtol=1e-4)

    flower, trained = [5.9, 3.0, 4.2, 1.5], mg.load(download())
    for field, value in zip(page.locator("#form input").all(), flower, strict=True):
        field.fill(str(value))
    logits = mg.predict(trained, [flower])[0]
    assert page.inner_text(".headline") == "versicolor"
    np.testing.assert_allclose(cells(page, 2), 100 * mg.softmax(logits).numpy(), atol=0.051)
    np.testing.assert_allclose(cells(page, 3), logits, rtol=1e-4)

    answers = mg.predict(trained, x).argmax(1)
    drawn = [marks.get_attribute("d").count("M") for marks in page.locator(".chart").first.locator("path").all()]
    assert drawn == [*np.bincount(answers), (answers != y).sum()]
    page.get_by_label("Across").select_option("sepal width (cm)")
    assert "sepal width (cm)" in page.locator(".chart svg").first.text_content()
    assert_diverges(page, "1000")


def test_the_options_of_fit_and_a_resumed_run(visit, download, path):
    layers = [mg.nn.Dense(3, 7, bias=False), mg.nn.BatchNorm(7), mg.nn.Dropout(0.2), "tanh", mg.nn.Dense(7, 1)]
    model = mg.nn.Sequential(*layers).eval()
    optimizer = mg.optim.AdamW(model.parameters(), lr=mg.optim.ExponentialDecay(0.01, 0.99))
    options = {"loss": mg.losses.huber, "optimizer": optimizer, "batch_size": 7, "validation": 0.2, "seed": 3}
    options |= {"metrics": ["rmse"], "verbose": False}
    mg.fit(model, X, Y, epochs=2, **options)
    mg.export.web(model, X, Y, path, epochs=140, **options)  # more epochs than the log's ring holds
    page = visit()
    assert_same_history(page, mg.fit(model, X, Y, epochs=140, **options))
    np.testing.assert_allclose(mg.predict(mg.load(download()), X), mg.predict(model, X), atol=1e-4)


class TwoInputs(mg.nn.Module):
    def __init__(self):
        self.embedding, self.dense = mg.nn.Embedding(4, 1), mg.nn.Dense(3, 1)

    def forward(self, ids, x):
        return self.embedding(ids) + self.dense(x)


def test_a_model_of_ones_own_with_two_inputs(visit, download, path):
    model, x, y = TwoInputs().astype("float64"), (np.arange(45) % 4, X), Y > 0
    options = {"loss": mg.losses.binary_cross_entropy, "optimizer": mg.optim.Adam(model.parameters()), "epochs": 5}
    mg.export.web(model, x, y, path, class_names=["no", "yes"], feature_names=["id", *"abc"], **options)
    page = visit()
    assert_same_history(page, mg.fit(model, x, y, verbose=False, **options), rtol=1e-9)
    logit = mg.predict(mg.load(download(), into=TwoInputs().astype("float64")), (x[0][:1], X[:1])).item()
    assert page.inner_text(".headline") == ("yes" if logit > 0 else "no")
    assert cells(page, 2)[1] == pytest.approx(100 * mg.sigmoid(logit).item(), abs=0.051)
    for typed, fault in [("", "a number for id"), ("1.5", "whole"), ("4", "refuses"), ("1e39", "too large")]:
        type_in(page, "id", typed)
        assert fault in page.inner_text("#answer")


def test_pause_and_restart_by_keyboard(visit, path):
    model, options = line(epochs=10**9)
    mg.export.web(model, X, Y, path, **options)
    page = visit("running")
    page.wait_for_function("training.done > 5")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    status, start = page.inner_text("#status"), page.evaluate("training.history.loss.slice(0, 3)")
    page.wait_for_timeout(100)
    assert page.inner_text("#status") == status and page.inner_text("#pause") == "Resume"
    page.keyboard.press("Space")
    page.wait_for_function("status => document.getElementById('status').textContent !== status", arg=status)
    page.wait_for_function("training.done > 3000")
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    page.evaluate("window.before = training.history")
    page.keyboard.press("Enter")  # restart
    page.wait_for_function("training.history !== before && training.done > 3")
    assert page.evaluate("training.history.loss.slice(0, 3)") == start


def test_a_small_model_trains_slowly_enough_to_watch(visit, path):
    model, options = line(epochs=500)
    mg.export.web(model, X, Y, path, **options)
    page = visit(None)
    page.wait_for_function("training.done > 20")
    done, milliseconds = page.evaluate("[training.done, performance.now()]")
    assert done < 10 + milliseconds / 10
    page.uncheck("#slow")
    wait(page, "finished")


def test_a_rate_applies_only_when_it_is_whole(visit, path):
    model, options = line(epochs=10**9)
    mg.export.web(model, X, Y, path, **options)
    page = visit("running")
    page.get_by_label("Learning rate").clear()
    for key in "1e-3":
        page.keyboard.press(key)
        assert page.evaluate("training.rate") == 0.05
    page.keyboard.press("Enter")
    assert page.evaluate("training.rate") == 0.001
    for typed, fault in [("0,02", ""), ("fast", "Type a number"), ("1,000", "either 1000 or 1.000"), ("0,020", "")]:
        type_in(page, "Learning rate", typed)
        page.keyboard.press("Tab")
        assert page.evaluate("training.rate") == 0.02
        assert page.is_visible("#rate-fault") == bool(fault) and fault in page.inner_text("#rate-fault")


@pytest.mark.parametrize("exported", [0.05, mg.optim.StepDecay(0.05, every=4, factor=0.5)])
def test_the_learning_rate(exported, visit, path):
    model, options = line(exported)
    mg.export.web(model, X, Y, path, **options)
    page = visit()
    for typed, rate in [("0.01", 0.01), ("-1", 0.01), ("", exported)]:
        type_in(page, "Learning rate", typed)
        page.keyboard.press("Enter")
        assert page.is_visible("#rate-fault") == (typed == "-1")
        page.click("#restart")
        wait(page, "finished")
        mg.seed(0)
        model, options = line(rate)
        assert_same_history(page, mg.fit(model, X, Y, verbose=False, **options))


@pytest.mark.parametrize("options", [{"lr": 1e6}, {"lr": 1e39, "epochs": 1, "batch_size": 45}])
def test_divergence_is_shown_and_can_be_mended(options, visit, path):
    model, options = line(**options)
    mg.export.web(model, X, Y, path, **options)
    page = visit("failed")
    assert "diverged in epoch" in page.inner_text("#note") and page.is_disabled("#download")
    page.fill("#rate", "0.01")
    page.click("#restart")
    wait(page, "finished")
    assert page.is_enabled("#download")


def test_an_encoder_fills_the_form_and_text_stays_text(visit, download, path):
    table = {MARKUP: X[:, 0], "c" + MARKUP: ["a", MARKUP, "b"] * 15, "t" + MARKUP: np.where(Y > 0, MARKUP, "w" * 99)}
    encoder, model = mg.data.Encoder(target="t" + MARKUP).fit(table), mg.nn.Dense(4, 2)
    options = {"loss": mg.losses.cross_entropy, "optimizer": mg.optim.Adam(model.parameters()), "epochs": 3}
    options |= {"encoder": encoder, "title": MARKUP, "metrics": {MARKUP: "accuracy"}}
    mg.export.web(model, *encoder.transform(table), path, **options)
    page = visit()
    assert page.locator("img").count() == 0
    for place in ("h1", "#form label span", "#form option", ".legend li", "#answer tbody th", "figcaption"):
        assert any(text.startswith(MARKUP) for text in page.locator(place).all_text_contents())
    page.fill("#form input", "0.25")
    page.select_option("#form select", label="b")
    file = download()
    row = mg.load_encoder(file).inputs({MARKUP: [0.25], "c" + MARKUP: ["b"]})
    np.testing.assert_allclose(cells(page, 3), mg.predict(mg.load(file), row)[0], rtol=1e-4)


def test_the_form_encodes_dates_and_large_numbers_as_python_does(visit, path):
    table = {"when": np.datetime64("2023-01-01T00", "h") + 100 * np.arange(90), "serial": 1.7e9 + np.arange(90)}
    encoder = mg.data.Encoder().fit(table)
    model = mg.nn.Dense(len(encoder.feature_names), 2)
    mg.export.web(model, path, encoder=encoder)
    page = visit(None)
    page.fill("#form input[type=datetime-local]", "2023-11-05T07:30")
    page.fill("#form input:not([type])", "1700000003")
    row = encoder.inputs({"when": "2023-11-05 07:30", "serial": 1700000003})
    np.testing.assert_allclose(cells(page, 2), mg.predict(model, row)[0], rtol=1e-4)


def test_a_page_that_only_predicts(visit, download, path):
    model = mg.nn.Sequential(mg.nn.Conv2d(1, 2, 3), mg.nn.Dropout(0.5), mg.nn.Flatten(), mg.nn.Dense(50, 2))
    image = RANDOM.normal(size=(1, 1, 7, 7)).astype("float32")
    mg.export.web(model, path, example=image)
    page = visit(None)
    assert page.locator("#pause, .chart").count() == 0
    page.fill("textarea", "1 2")
    assert page.inner_text("#answer") == "Give 49 numbers; there are 2."
    page.fill("textarea", "3,5 " + "1 " * 47)
    assert page.inner_text("#answer") == "Give 49 numbers; there are 48."
    page.fill("textarea", ",\n".join(map(str, image.flat)))
    np.testing.assert_allclose(cells(page, 2), mg.predict(model, image)[0], rtol=1e-4)
    np.testing.assert_array_equal(mg.predict(mg.load(download()), image), mg.predict(model, image))


def test_a_download_has_the_constants_that_forward_reads(visit, download, path):
    class Shifted(mg.nn.Module):
        def __init__(self, shift):
            self.layer, self.shift, self.rows = mg.nn.Dense(3, 1), shift, X

        def forward(self, x):
            return self.layer(x) + self.shift

    model = Shifted(np.array([99.5], "float32"))
    mg.export.web(model, path, example=X)
    visit(None)
    file = download()
    np.testing.assert_array_equal(mg.predict(mg.load(file, into=Shifted(0)), X), mg.predict(model, X))
    assert b"rows" not in file.read_bytes()
