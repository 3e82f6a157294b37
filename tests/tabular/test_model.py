"""`mg.tabular`: how good its models are, how honest its scores, and what it makes of a table."""

import numpy as np
import pandas as pd
import pytest

import minigrad as mg
from minigrad.tabular.training import StoredRows


def fit(table, target, **options):
    return mg.tabular.fit(table, target, verbose=False, **options)


def test_prices_are_learned_nearly_to_their_noise_and_the_score_foretells_new_rows(prices, houses):
    new = houses(4000, 1)
    noise, scores = np.sqrt(np.mean((150 * new["size"]) ** 2)), prices.evaluate(new)
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean((prices.predict(new) - new["price"]) ** 2)))
    assert scores["rmse"] < 1.15 * noise < scores.baseline["rmse"] / 4
    assert prices.report["rmse"] == pytest.approx(scores["rmse"], rel=0.1)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_cover_their_share_of_both_calm_and_noisy_rows(prices, houses, level):
    new = houses(6000, 2)
    low, high = prices.interval(new, level)
    inside = (low <= new["price"]) & (new["price"] <= high)
    assert inside.mean() == pytest.approx(level, abs=0.035)
    assert inside[new["size"] < 100].mean() == pytest.approx(level, abs=0.1)
    assert inside[new["size"] > 180].mean() == pytest.approx(level, abs=0.1)


def test_intervals_hold_their_share_where_there_is_no_noise_and_the_members_differ_most():
    x = np.random.default_rng(0).normal(size=(3600, 4))
    table = pd.DataFrame(x).assign(y=np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2])
    assert fit(table[:600], "y").evaluate(table[600:])["coverage"] == pytest.approx(0.9, abs=0.04)


def test_probabilities_are_near_the_true_ones_and_calibrated(states, patients):
    new = patients(20_000, 1)
    chances = states.predict_proba(new)
    assert states.class_names == ["ill", "well"] and np.allclose(chances.sum(axis=1), 1)
    assert np.abs(chances[:, 0] - new["chance"]).mean() < 0.04
    for _, rows in new.assign(said=chances[:, 0]).groupby(chances[:, 0] // 0.2):
        assert rows["said"].mean() == pytest.approx((rows["state"] == "ill").mean(), abs=0.05)
    assert states.predict(new).tolist() == np.where(chances[:, 0] >= 0.5, "ill", "well").tolist()


def test_a_class_of_two_in_a_hundred_is_found_and_keeps_its_share(patients):
    new = patients(20_000, 1, shift=5.4)
    model = fit(patients(3000, 0, shift=5.4), "state", exclude="chance")
    chances, is_ill = model.predict_proba(new)[:, 0], new["state"] == "ill"
    assert is_ill.mean() == pytest.approx(0.02, abs=0.005)
    assert chances.mean() == pytest.approx(is_ill.mean(), rel=0.3)
    assert is_ill[chances > np.quantile(chances, 0.9)].sum() > 0.65 * is_ill.sum()


def test_noise_gets_no_flattering_score_and_no_sure_answers(capsys):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(300, 20))).assign(y=random.choice(["a", "b"], 300))
    model = mg.tabular.fit(table[:150], "y")
    assert model.report["log_loss"] > 0.97 * model.report.baseline["log_loss"]
    assert np.abs(model.predict_proba(table[150:]) - 0.5).max() < 0.25
    assert "do not show that the model is better" in capsys.readouterr().out


def test_150_rows_give_a_useful_model_and_true_intervals(houses):
    scores = fit(houses(150, 3), "price").evaluate(houses(3000, 4))
    assert scores["r2"] > 0.9 and scores["coverage"] == pytest.approx(0.9, abs=0.06)


def test_the_columns_that_matter_come_first(prices, houses):
    for rises in (prices.report.importance, prices.importance(houses(500, 5))):
        assert list(rises)[:3] == ["size", "town", "age"] and "id" not in rises
        assert abs(rises["luck"]) < rises["size"] / 100


def test_of_many_columns_those_with_the_largest_weights_are_tried(prices, houses, monkeypatch):
    monkeypatch.setattr("minigrad.tabular.model.COLUMNS", 3)
    assert list(prices.importance(houses(500, 5))) == ["size", "town", "age"]


def test_a_file_holds_everything_and_loading_draws_no_random_numbers(prices, states, houses, patients, tmp_path):
    prices.save(tmp_path / "prices")
    states.save(tmp_path / "states")
    mg.seed(1)
    expected = mg.random.uniform(()).item()
    mg.seed(1)
    assert np.array_equal(mg.tabular.load(tmp_path / "prices").interval(houses(9, 1)), prices.interval(houses(9, 1)))
    loaded = mg.tabular.load(tmp_path / "states")
    assert np.array_equal(loaded.predict_proba(patients(9, 1)), states.predict_proba(patients(9, 1)))
    assert mg.random.uniform(()).item() == expected


def test_the_network_can_be_taken_out_and_trained_on(states, patients, tmp_path):
    states.save(tmp_path / "states")
    model = mg.tabular.load(tmp_path / "states")
    x, y = model.encoder.transform(patients(200, 1, shift=3))
    assert np.allclose(mg.softmax(mg.predict(model.network, x)), states.predict_proba(patients(200, 1)), atol=1e-6)
    before = mg.evaluate(model.network, x, y, loss=mg.losses.cross_entropy)["loss"]
    optimizer = mg.optim.Adam(model.network.parameters())
    history = mg.fit(model.network, x, y, loss=mg.losses.cross_entropy, optimizer=optimizer, epochs=9, verbose=False)
    assert history.compiled and history["loss"][-1] < 0.7 * before


def test_one_record_and_no_rows_are_answered(prices, houses):
    new = houses(3, 1)
    assert prices.predict(new.iloc[1].to_dict()) == pytest.approx(prices.predict(new)[1:2], rel=1e-5)
    assert prices.predict(new[:0]).shape == (0,)
    assert np.isfinite(prices.predict(new.assign(size=1e38, age=np.nan, town=""))).all()


def test_stored_rows_are_the_encoders_inputs(prices, houses):
    numbers = prices.encoder.read(houses(50, 1).assign(town=["", "Ayr"] * 25))
    assert np.array_equal(StoredRows(prices.encoder, numbers)(mg.arange(50)).numpy(), prices.encoder.encode(numbers))


@pytest.mark.usefixtures("short_training")
def test_numbered_classes_stay_numbers_a_seed_repeats_and_rows_with_no_target_are_left_out(device, capsys):
    x = np.linspace(0, 3, 60, endpoint=False)
    table = {"x": x, "grade": np.where(np.arange(60) % 20 == 7, np.nan, [2, 10, 30] @ np.eye(3)[x.astype(int)].T)}
    model = mg.tabular.fit(table, "grade", device=device)
    said = capsys.readouterr().out
    assert "one of 3 classes, from 57 rows" in said and "no grade: 3" in said
    assert model.class_names == ["2", "10", "30"] and model.predict({"x": [0.5, 1.5, 2.5]}).tolist() == [2, 10, 30]
    assert np.array_equal(fit(table, "grade", device=device).predict_proba(table), model.predict_proba(table))


def test_the_task_can_be_chosen_and_a_target_far_from_zero_keeps_its_digits():
    steps = np.arange(60) // 15
    model = fit({"x": steps + 0.5, "time": 1.7e9 + steps}, "time", task="regression")
    assert model.class_names is None
    assert model.predict({"x": [0.5, 3.5]}) - 1.7e9 == pytest.approx([0, 3], abs=0.1)


def test_a_class_that_training_lacked_counts_as_wrong(states, patients):
    new = patients(100, 1)
    both = pd.concat([new, new.assign(state="cured")])
    assert states.evaluate(both)["accuracy"] == states.evaluate(new)["accuracy"] / 2
    assert "100 more rows have a class that training lacked" in str(states.evaluate(both))


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([1.5] * 20, {}, "same value in every row"),
        ([1, 2] * 4 + [np.nan] * 12, {}, "only 8 rows"),
        (["a", "b"] * 10, {"task": "regression"}, "regression needs numbers"),
        (np.arange(20) / 7, {"task": "classification"}, "20 classes in 20 rows"),
        ([1, 2] * 10, {"task": "ranking"}, "task must be"),
        ([1, 2] * 10, {"exclude": "x"}, "no column left"),
    ],
)
def test_what_cannot_be_learned_is_refused(y, options, message):
    with pytest.raises(ValueError, match=message):
        fit({"x": np.arange(20) / 3, "y": y}, "y", **options)


def test_what_a_model_cannot_give_is_refused(prices, states, houses, tmp_path):
    with pytest.raises(ValueError, match="call interval"):
        prices.predict_proba(houses(2, 0))
    with pytest.raises(ValueError, match="call predict_proba"):
        states.interval({})
    with pytest.raises(ValueError, match="between 0 and 1"):
        prices.interval(houses(2, 0), level=90)
    mg.save(mg.nn.Dense(1, 1), tmp_path / "dense")
    with pytest.raises(ValueError, match=r"open it with mg\.load"):
        mg.tabular.load(tmp_path / "dense")
