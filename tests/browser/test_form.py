"""The form of a page, typed in key by key. Its answers must be those of Python."""

import numpy as np
import pytest

import minigrad as mg
from tests.browser.browsers import cells, headline_number, type_in

RANDOM = np.random.default_rng(0)
NUMBERS = {"3,5": 3.5, " -,5": -0.5, "0,125": 0.125, "1.200": 1.2, "1e-3": 0.001, "1234,567": 1234.567}
MISTAKES = {"1,200": "either 1200 or 1.200", "1e39": "too large"}
MISTAKES |= dict.fromkeys(["", "3,5,1", "1.234,5", "3 5", "0x10", "Infinity"], "Type a number for x")


def identity():
    model = mg.nn.Dense(1, 1)
    model.weight.assign([[1.0]])
    return model


def test_a_number_is_read_as_it_was_meant_or_refused(visit, path):
    mg.export.web(identity(), path)
    page = visit(None)
    for typed, number in NUMBERS.items():
        type_in(page, "x", typed)
        assert headline_number(page) == pytest.approx(number, 1e-5)
    for typed, message in MISTAKES.items():
        type_in(page, "x", typed)
        assert message in page.inner_text("#answer")


def test_a_model_of_whole_numbers_takes_fractions_where_it_can(visit, path):
    class Lookup(mg.nn.Module):
        def forward(self, place, x):
            return mg.tensor([10.0, 20.0])[place] + (x - 1) / 2

    x = np.array([[0]], "uint8")
    mg.export.web(model := Lookup(), path, example=(np.array([[1]]), x), feature_names=["place", "x"])
    page = visit(None)
    assert headline_number(page) == mg.predict(model, ([[0]], x)).item() == 137.5  # 0 - 1 is 255
    type_in(page, "x", "97.5")
    assert headline_number(page) == 58.25
    for typed, message in [("0.5", "Type a whole number for place."), ("1e19", "place is out of range")]:
        type_in(page, "place", typed)
        assert message in page.inner_text("#answer")


@pytest.mark.parametrize("mark_gaps", [False, True])
def test_gaps_are_those_of_the_encoder(mark_gaps, visit, path):
    rows = [";;;;1", "2.500,5;Ayr;true;2024-01-05;2", "7,25;Bath;false;2024-03-09;3", "-999;Ayr;true;2024-04-01;5"]
    path.with_suffix(".csv").write_text("\n".join(["size;town;garden;sold;price", *rows]))
    table = mg.data.read_table(path.with_suffix(".csv"), missing=[-999])
    encoder = mg.data.Encoder("price", mark_gaps=mark_gaps).fit(table)
    (x, y), model = encoder.transform(table), mg.nn.Dense(len(encoder.feature_names), 1)
    optimizer = mg.optim.SGD(model.parameters(), 0)
    mg.export.web(model, x, y, path, loss=mg.losses.mse, optimizer=optimizer, epochs=1, encoder=encoder)
    page, answers = visit(), mg.predict(model, x)[:, 0].tolist()

    def answer(size, town, garden, sold):
        type_in(page, "size", size)
        for place, label in enumerate([town, garden]):
            page.locator("#form select").nth(place).select_option(label=label)
        page.get_by_label("sold", exact=True).fill(sold)
        return pytest.approx(headline_number(page), 1e-5)

    assert headline_number(page) == pytest.approx(answers[0], 1e-5)  # the form starts from the first row
    assert answer("2500,5", "Ayr", "True", "2024-01-05T00:00") == answers[1]
    assert answer("", "(unknown)", "(unknown)", "") == answers[0]
    page.get_by_label("sold", exact=True).press("9")
    assert page.inner_text("#answer") == "Fill in all of sold, or none of it."
    assert answer("-999", "Ayr", "True", "2024-04-01T00:00") == answers[3]
    type_in(page, "size", "2.500")
    assert "either 2500 or 2,500" in page.inner_text("#answer")


def test_the_page_of_a_tables_model(visit, download, path):
    table = {"size": RANDOM.normal(size=40), "town": ["Ayr", "Bath"] * 20}
    model = mg.tabular.fit(table | {"kind": np.where(table["size"] > 0, "big", "small")}, "kind", verbose=False)
    model.export(path)
    page = visit(None)
    page.select_option("#form select", label="(unknown)")
    for typed, size in [("0,25", 0.25), ("", np.nan)]:
        type_in(page, "size", typed)
        row = {"size": size, "town": ""}
        assert page.inner_text(".headline") == model.predict(row)[0]
        np.testing.assert_allclose(cells(page, 2), 100 * model.predict_proba(row)[0], atol=0.051)
    np.testing.assert_array_equal(mg.tabular.load(download()).predict_proba(row), model.predict_proba(row))


def test_many_inputs_are_named_and_many_classes_are_distinct(visit, path):
    model, x = mg.nn.Dense(41, 25), RANDOM.normal(size=(50, 41)).round(2)
    names, optimizer = [f"sensor {i}" for i in range(41)], mg.optim.SGD(model.parameters(), 0)
    options = {"loss": mg.losses.cross_entropy, "optimizer": optimizer, "epochs": 1}
    mg.export.web(model, x, np.arange(50) % 25, path, feature_names=names, **options)
    page = visit()
    assert page.locator("#form label").all_text_contents() == names
    assert len(set(page.locator(".dots").evaluate_all("all => all.map(one => getComputedStyle(one).stroke)"))) == 25
    page.evaluate(
        """text => document.querySelector("#form input").dispatchEvent(
             Object.assign(new Event("paste", { bubbles: true }), { clipboardData: { getData: () => text } }))""",
        "\t".join(map(str, x[7])).replace(".", ",") + "\n",
    )
    np.testing.assert_allclose(cells(page, 3), mg.predict(model, x[7:8])[0], rtol=1e-4, atol=1e-5)


def test_a_model_that_ends_in_a_sigmoid_answers_both_classes(visit, path):
    mg.export.web(mg.nn.Sequential(identity(), "sigmoid"), path, class_names=["no", "yes"])
    page = visit(None)
    for typed, name, chances in [("-2", "no", [88.1, 11.9]), ("1", "yes", [26.9, 73.1])]:
        type_in(page, "x", typed)
        assert (page.inner_text(".headline"), cells(page, 2)) == (name, chances)
