"""The commands, as a user types them."""

import csv
import subprocess
import sys
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from typer.testing import CliRunner

import minigrad as mg
from minigrad.cli import app, in_options


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, prices, states, houses):
    monkeypatch.chdir(tmp_path)
    prices.save("prices.safetensors")
    states.save("states.safetensors")
    houses(40, 1).to_csv("houses.csv", index=False)


def run(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.usefixtures("short_training")
def test_train_says_what_it_did_and_writes_a_model_and_plots(device, patients):
    patients(150, 0).rename(columns={"c": "$c^$"}).to_csv("patients.csv", sep=";", decimal=",")
    result = run(f"train patients.csv --target State --exclude chance --output m.safetensors --device {device}")
    for words in ("left out: it is an unnamed index", "is excluded", "epoch ", "always the commonest", "true class"):
        assert words in result.stdout
    assert Path("m.report.png").read_bytes().startswith(b"\x89PNG")
    assert run(f"predict m.safetensors patients.csv --output out.csv --device {device}").exit_code == 0
    rows, model = rows_of("out.csv"), mg.tabular.load("m.safetensors")
    assert [row["state"] for row in rows] == model.predict("patients.csv").tolist()
    assert [row["state_given"] for row in rows] == patients(150, 0)["state"].tolist()
    chances = [[float(row[f"probability_{name}"]) for name in ("ill", "well")] for row in rows]
    np.testing.assert_allclose(chances, model.predict_proba("patients.csv"), atol=1e-5)


def test_evaluate_prints_the_scores_and_draws(prices):
    said = run("evaluate prices.safetensors houses.csv --plots plots.svg").stdout
    assert f"{prices.evaluate('houses.csv')['rmse']:,.0f}" in said and "always the mean" in said and "hold" in said
    assert "<svg" in Path("plots.svg").read_text(encoding="utf-8")


def test_each_row_gets_its_answer_and_text_stays_text(prices):
    lines = ["=name,size,age,town,garden,sold,luck", "@SUM(A1),100,5,=Cork,true,2021-01-01,-1.5", ",,,,,,"]
    lines += ["007,200,NA,Zürich,false,2021-01-01,0", "-2+3,50,,Oslo,,,", ",,,,,,", "", ",,,,,,"]
    Path("new.csv").write_text("\n".join(lines), "utf-8")
    result = run("predict prices.safetensors new.csv --output out.csv")
    assert result.stderr.startswith("warning: column 'town'") and result.stderr.count("\n") == 1
    rows = rows_of("out.csv")
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert [row["'=name"] for row in rows] == ["'@SUM(A1)", "", "007", "'-2+3"]
    assert (rows[0]["town"], rows[0]["luck"]) == ("'=Cork", "-1.5")
    with pytest.warns(UserWarning, match="Oslo"):
        expected = [prices.predict("new.csv"), *prices.interval("new.csv")]
    found = [[float(row[name]) for row in rows] for name in ("price", "price_low", "price_high")]
    np.testing.assert_allclose(found, expected, atol=1)


def test_a_workbook_gives_the_answers_of_the_csv(houses):
    table = houses(40, 1).replace("=Cork", "Ayr")  # openpyxl would write a formula
    table.to_excel("houses.xlsx", index=False)
    table.to_csv("houses.csv", index=False)
    printed = [run(f"predict prices.safetensors houses.{kind}").stdout.splitlines() for kind in ("csv", "xlsx")]
    first, second = ([row["price"] for row in csv.DictReader(lines)] for lines in printed)
    assert first == second and len(first) == 40


@pytest.mark.parametrize("name", ["model.onnx", "model.html"])
def test_export_writes_the_kind_that_the_name_says(name):
    assert run(f"export states.safetensors {name}").exit_code == 0
    assert Path(name).read_bytes().lower().startswith(b"<!doctype") == name.endswith("html")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train gone.csv --target price -o prices.safetensors", "gone.csv: "),
        ("train houses.csv --target cost -o prices.safetensors", "no column 'cost'"),
        ("train houses.csv --target sold -o prices.safetensors", "holds dates"),
        ("train houses.csv --target price -o houses.csv", "would replace the input"),
        ("train houses.csv --target price -o gone/m.safetensors", "no folder gone"),
        ("train houses.csv --target price -o prices.safetensors --device abacus", "abacus"),
        ("train houses.csv --target price -o prices.safetensors --seed -1", "a seed is"),
        ("train ragged.csv --target b -o prices.safetensors", "--skip-lines 3"),
        ("predict houses.csv prices.safetensors -o old.csv", "houses.csv"),
        ("predict states.safetensors houses.csv -o old.csv", "no column 'a'"),
        ("predict states.safetensors words.csv -o old.csv", "'many'"),
        ("predict cut.safetensors houses.csv -o old.csv", "damaged"),
        ("predict prices.safetensors houses.csv -o houses.csv", "would replace the input"),
        ("predict prices.safetensors houses.csv -o out.xlsx", "name the file out.csv"),
        ("evaluate states.safetensors words.csv", "no column 'state'"),
        ("export prices.safetensors old.csv", ".onnx or .html"),
    ],
)
def test_bad_input_ends_with_one_line_and_changes_no_file(command, cause):
    Path("ragged.csv").write_text("a,b\n1,2\n3,4,5\n6,7\n")
    Path("words.csv").write_text("a,b,c\n1,2,3\n1,many,3\n1,2,3\n")
    Path("old.csv").write_text("old answers")
    Path("cut.safetensors").write_bytes(Path("prices.safetensors").read_bytes()[:-9])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(command)
    assert result.exit_code == 1 and result.stderr.count("\n") == 1 and cause in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_advice_for_python_becomes_options():
    said = in_options("pass header=False, decimal=',' or exclude=['a]b'], or pass encoding=")
    assert said == "pass --no-header, --decimal ',' or --exclude 'a]b', or pass --encoding"


def test_the_script_and_the_module_are_the_same_program(request):
    project = tomllib.loads((request.config.rootpath / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert resolve_name(project["scripts"]["minigrad"]) is app
    command = [sys.executable, "-m", "minigrad", "--version"]
    assert subprocess.check_output(command, text=True, cwd=request.config.rootpath) == f"minigrad {mg.__version__}\n"
