"""A table's model as ONNX and as a page, which must give the answers that Python gives."""

import numpy as np
import onnx
import onnxruntime
import pytest

import minigrad as mg
from tests.browser.conftest import browser, download, downloads, page, path  # noqa: F401


def run_onnx(model, file, columns):
    model.export(file)
    onnx.checker.check_model(file, full_check=True)
    session = onnxruntime.InferenceSession(file)
    assert [given.name for given in session.get_inputs()] == list(columns)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, columns), strict=True))


def test_onnx_takes_numbers_gaps_text_truths_and_dates_by_name(prices, houses, tmp_path):
    new = houses(200, 1)
    new.loc[:3, "town"] = ["", "AYR", "Paris", "zürich"]
    new.loc[4, "sold"] = np.datetime64("1960-03-04T05:06")
    columns = {name: new[name].to_numpy(object if name == "town" else float) for name in new.columns[1:5]}
    columns |= {"sold": new["sold"].to_numpy("datetime64[s]").astype(float), "luck": new["luck"].to_numpy()}
    answers = run_onnx(prices, tmp_path / "prices.onnx", columns)
    with pytest.warns(UserWarning, match="Paris"):
        expected = [prices.predict(new), *prices.interval(new)]
    assert list(answers) == ["price", "price_low", "price_high"]
    np.testing.assert_allclose(list(answers.values()), expected, rtol=1e-5)


@pytest.mark.parametrize("classes", [["no", "yes"], [3, 7], [False, True]])
def test_onnx_gives_classes_and_probabilities_whatever_the_columns_are_called(classes, tmp_path):
    columns = {"input": np.array(["auk", "auk.", "auk", "gull"] * 10, object), "output": np.array([5.0, 9] * 20)}
    table = columns | {"y_probabilities": np.arange(40) / 3, "y": np.array(classes)[[0, 0, 0, 1] * 10]}
    model = mg.tabular.fit(table, "y", categorical="output", verbose=False)
    answers = run_onnx(model, tmp_path / "model.onnx", {name: table[name] for name in list(table)[:3]})
    assert answers["y"].tolist() == model.predict(table).tolist() == table["y"].tolist()
    np.testing.assert_allclose(answers["y_probabilities_"], model.predict_proba(table), atol=1e-5)


def test_the_page_asks_for_the_columns_and_its_download_is_the_model(prices, page, path, download):  # noqa: F811
    prices.export(path)
    page.goto(path.as_uri())
    record = {"size": "120", "age": "", "sold": "2021-06-05T14:30", "luck": "0"}
    for name, value in record.items():
        page.get_by_label(name, exact=True).fill(value)
    choices = {"town": "Zürich", "garden": "True"}
    for name, choice in choices.items():
        page.get_by_label(name).select_option(label=choice)
    record |= choices
    shown = float(page.locator(".headline").inner_text().removeprefix("price: "))
    assert shown == pytest.approx(prices.predict(record)[0], rel=1e-5)
    assert np.array_equal(mg.tabular.load(download()).interval(record), prices.interval(record))
