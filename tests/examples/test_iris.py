import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_iris

from examples.iris.flowers import SPECIES, TEST_FILE, TRAIN_FILE, read_flowers

ROOT = Path(__file__).parents[2]


def python(*arguments, cwd):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, [os.getenv("PYTHONPATH")])])}
    return subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)


def answers(printed):
    return re.findall(r"\] +(\w+) +[\d.]+%", printed)


def losses(printed):
    return {int(epoch): float(loss) for epoch, loss in re.findall(r"Epoch +(\d+) +loss ([\d.]+)", printed)}


def test_the_walkthrough_matches_the_tutorial(cli, how_it_runs):
    printed = cli("iris")
    assert "29/30" in printed and how_it_runs in printed
    assert answers(printed) == list(SPECIES)
    assert list(losses(printed)) == [1, *range(50, 501, 50)]
    assert re.findall(r"\d +([a-z]+) *$", printed.partition("3. Model")[0], re.MULTILINE)[-3:] == list(SPECIES)
    before, after = map(float, re.findall(r"the step +([\d.]+)", printed))
    assert after < before
    assert sorted(os.listdir("iris-output")) == ["flowers.png", "model.safetensors", "training.png"]


def test_the_commands_do_the_parts_of_the_walkthrough(cli):
    options = ["--epochs", 20, "--hidden", "7,5,6", "--batch-size", 9, "--lr", 0.05, "--seed", 3, "--no-plots"]
    whole = cli("iris", *options)
    cli("iris", "train", *options, "--out", "parts")
    assert os.listdir("parts") == ["model.safetensors"]
    assert cli("iris", "evaluate", "--out", "parts") in whole
    assert cli("iris", "--out", "parts", "predict") in whole
    for flower in (["5.1", "3.3", "1.7", "0.5"], ["5.1,3.3,1.7,0.5"], ["[5.1,", "3.3,", "1.7,", "0.5]"]):
        assert answers(cli("iris", "predict", "--out", "parts", *flower)) == ["setosa"]


def test_the_written_out_loop_takes_the_steps_of_fit(cli):
    by_hand, by_fit = cli("iris.loop", "--epochs", 10), cli("iris", "--epochs", 10, "--no-plots")
    assert list(losses(by_hand)) == [1, 10]
    assert losses(by_hand) == pytest.approx(losses(by_fit), rel=2e-3)


def test_a_run_without_plots_imports_nothing_that_it_does_not_use(device, tmp_path):
    result = python(
        "-X", "importtime", "-m", "examples.iris", "--no-plots", "--epochs=2", "--device", device, cwd=tmp_path
    )
    imported = set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))
    assert result.returncode == 0 and "numpy" in imported
    assert not imported & {"matplotlib", "sklearn", "pandas", "pooch", "requests"}


def test_a_failed_run_and_a_missing_screen_are_one_line_each(tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    result = python("-m", "examples.iris", "train", "--lr", "100", "--epochs", "20", "--show", cwd=tmp_path)
    failure, no_screen = result.stderr.splitlines()[-2:]
    assert re.fullmatch(r"Warning: fit failed to learn.*too high \(lr=100\).*", failure)
    assert re.fullmatch("Warning: --show opens no window, as MPLBACKEND.*iris-output", no_screen)


def test_an_error_is_one_line_and_a_failing_exit(tmp_path):
    result = python("-m", "examples.iris", "--train", "[red]gone.csv", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    with pytest.raises(FileNotFoundError) as missing:  # each system has its own words for this
        (tmp_path / "gone.csv").stat()
    assert result.stderr == f"Error: [red]gone.csv: {missing.value.strerror}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--epochs 0", "--epochs"),
        ("train --batch-size 0", "--batch-size"),
        ("--lr nan", "--lr"),
        ("--hidden 10,0", "--hidden"),
        ("--seed -1", "--seed"),
        ("--device abacus", "abacus"),
        ("--show --no-plots", "contradict"),
        ("--lr 1e30 --epochs 3 --no-plots", "loss"),
        ("evaluate", "train command first"),
        ("predict 5.1 3.3 1.7", "4 measurements"),
        ("predict 5.1 3.3 1.7 wide", "petal width is 'wide'"),
        ("predict 5.1 inf 1.7 0.5", "sepal width is inf"),
    ],
)
def test_bad_arguments_are_named(refusal, arguments, cause):
    assert cause in refusal("iris", *arguments.split())


def test_a_missing_gpu_is_no_reason_to_train_on_the_cpu(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr("minigrad.backends.registry._loaded", {})
    assert "CuPy is not installed" in refusal("iris", "--device", "gpu")
    assert not Path("iris-output").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "row", ["5,x,1,1,setosa", "5,3,1,setosa", "5,,1,1,setosa", "5,3,1,1,", "5,3,1,1,rose", "5,3,-1,1,setosa"]
)
def test_a_bad_row_is_named_by_its_line(refusal, row, encoding):
    lines = TRAIN_FILE.read_text().splitlines()
    Path("bad.csv").write_bytes("\r\n".join([*lines[:5], "", row, "", *lines[5:], ""]).encode(encoding))
    assert re.search(r"bad\.csv: .*line 7\b", refusal("iris", "--train", "bad.csv"))


@pytest.mark.parametrize(
    ("header", "cause"),
    [("petal_length,sepal_width,sepal_length,petal_width,kind", "in the order"), ("a,b,c,d", "5 columns")],
)
def test_other_columns_are_refused(refusal, header, cause):
    row = ",".join("1" * len(header.split(",")))
    Path("bad.csv").write_text(f"{header}\n{row}\n")
    assert cause in refusal("iris", "--test", "bad.csv")


@pytest.mark.parametrize(
    ("header", "species"),
    [
        ("30,4,setosa,versicolor,virginica\n", "012"),
        ("a,b,c,d,label\n", "012"),
        ("", "012"),
        ("", ["Iris-setosa", "Iris-versicolor", "Iris-virginica"]),
        ("Sepal.Length,Sepal.Width,Petal.Length,Petal.Width,Species\n", ["Setosa", "VERSICOLOR", "virginica"]),
    ],
)
def test_other_spellings_give_the_same_flowers(tmp_path, header, species):
    expected = read_flowers(TEST_FILE)
    rows = [",".join([*map(str, values), species[label]]) for values, label in zip(*expected, strict=True)]
    (tmp_path / "flowers.csv").write_text(header + "\n".join(rows))
    np.testing.assert_equal(read_flowers(tmp_path / "flowers.csv"), expected)


def test_a_header_that_names_all_five_columns_is_followed(tmp_path):
    header = "Id,Species,PetalWidthCm,PetalLengthCm,SepalWidthCm,SepalLengthCm"
    (tmp_path / "flowers.csv").write_text(f"{header}\n1,Iris-virginica,2,5,3,7\n")
    np.testing.assert_equal(tuple(read_flowers(tmp_path / "flowers.csv")), ([[7, 3, 5, 2]], [2]))


def test_seeds_are_counted(cli, how_it_runs):
    if how_it_runs == "eagerly":
        pytest.skip("it would repeat the walkthrough's 500 slow epochs")
    assert "1 of 1 seeds" in cli("iris.seeds", "--seeds", 1)


def test_the_two_files_hold_fishers_flowers():
    training, test = read_flowers(TRAIN_FILE), read_flowers(TEST_FILE)
    ours = np.concatenate([np.column_stack(training), np.column_stack(test)])
    fishers = np.column_stack(load_iris(return_X_y=True))
    assert (len(training.labels), len(test.labels)) == (120, 30)
    np.testing.assert_allclose(sorted(ours.tolist()), sorted(fishers.tolist()), rtol=1e-6)
