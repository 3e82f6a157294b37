import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest

from minigrad.data import drop_missing, read_table

EXAMPLES = Path(__file__).parents[2] / "examples"
PLAIN = "name,mass,n\nann,1.5,3\nbo,,4\ncy,-2.25,5\n"
TABLE = {"name": ["ann", "bo", "cy"], "mass": [1.5, None, -2.25], "n": [3, 4, 5]}
RECORDS = [
    {"name": "ann", "mass": 1.5, "n": 3},
    {"n": "4", "name": "bo"},
    {"name": "cy", "mass": -2.25, "n": 5},
]
MANY = 1500

SPELLINGS = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'name,mass,n\nann,"1,5",3\nbo,,4\ncy,"-2,25",5',
    "aligned": ' name  mass n\n"ann"   1.5 3 \n bo      ?\t4\n cy  -2.25 5.\n',
    "aligned decimal commas": "name mass n\nann 1,5 3\nbo NA 4\ncy -2,25 5\n",
    "repeated tabs": "name\tmass\tn\nann\t\t1.5\t3\nbo\t\t4\ncy\t-2.25\t5\n",
    "crlf and bom": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "utf-16": PLAIN.encode("utf-16"),
    "padding": PLAIN.replace(",", " , "),
    "title": "Birds of the north\n\n" + PLAIN,
    "padded title": "Birds,,\n,,\n" + PLAIN,
    "comments": "# birds\n# by mass, in kg\n" + PLAIN,
    "sep line": "sep=;\n" + PLAIN.replace(",", ";"),
    "empty rows": PLAIN.replace("\nbo", "\n\n  \n,,\nbo") + ",,\n\n",
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "trailing separator in the header": PLAIN.replace(",n\n", ",n,\n"),
    "trailing separator in the rows": re.sub(r"(\d)\n", r"\1,\n", PLAIN),
    "minus sign": PLAIN.replace("-", "\u2212"),
    "json": json.dumps(RECORDS, indent=2),
    "json lines": "\n\n".join(map(json.dumps, RECORDS)),
    **{f"gap {gap}": PLAIN.replace(",,", f",{gap},") for gap in ["NA", "?", "null", "NaN", "#N/A", " NA "]},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_table(read, spelling):
    assert list(read(SPELLINGS[spelling]).items()) == list(TABLE.items())


def unnamed(*columns):
    return {f"column_{position}": column for position, column in enumerate(columns, 1)}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1,2,a\n3,4,b\n", unnamed([1, 3], [2, 4], ["a", "b"])),
        ("# made by the lab\n# in May\n1 2 3 4 5\n6 7 8 9 0\n", unnamed([1, 6], [2, 7], [3, 8], [4, 9], [5, 0])),
        ("# a b\n1 2 3\n4 5 6\n", unnamed([1, 4], [2, 5], [3, 6])),
        ("#a,b\nx,y\n1,2\n", {"x": [1], "y": [2]}),
        ("#,y\n1,2\n", {"#": [1], "y": [2]}),
        ("#f00,1\n#0f0,2\n", unnamed(["#f00", "#0f0"], [1, 2])),
        ("a,b,month\n007,07,01\n7,7,12\n", {"a": ["007", "7"], "b": ["07", "7"], "month": [1, 12]}),
        ("a,b\n1.5,2.5\nNA,NA\n,\n", {"a": [1.5, None], "b": [2.5, None]}),
        ('a,b\n1, "x, y"\n2, 5" nail\n', {"a": [1, 2], "b": ["x, y", '5" nail']}),
        ("1,2,\n3,4,\n", unnamed([1, 3], [2, 4])),
        ("1,,,\n3,4,5,6\n", unnamed([1, 3], [None, 4], [None, 5], [None, 6])),
        ("1,5;2,5\n3,5;4,5\n", unnamed([1.5, 3.5], [2.5, 4.5])),
        ("1,5 2,5\n3,5 4,5\n", unnamed([1.5, 3.5], [2.5, 4.5])),
        ('1  2.\t"a b"\n3  4.\t"c, d"\n', unnamed([1, 3], [2, 4], ["a b", "c, d"])),
        ("a,x\nb,y\na,x\n", unnamed(["a", "b", "a"], ["x", "y", "x"])),
        ("1.5,2\n", unnamed([1.5], [2])),
        ("x\n1\n2\n", {"x": [1, 2]}),
        ("x\n1\n2\n3,5\n4\n", {"x": [1, 2, 3.5, 4]}),
        ("name\nAnn Lee\nBo Ho\nCy Oh\n", {"name": ["Ann Lee", "Bo Ho", "Cy Oh"]}),
        ("road name,km\nRoute 66,5\nA 1,6\n", {"road name": ["Route 66", "A 1"], "km": [5, 6]}),
        ("tags,n\na;b,1\nc;d,2\n", {"tags": ["a;b", "c;d"], "n": [1, 2]}),
        (",a,a\n0,1,2\n1,3,4\n", {"column_1": [0, 1], "a": [1, 3], "a_3": [2, 4]}),
        ('"a" "b"\n"1" 5 6\n"2" 7 8\n', {"column_1": [1, 2], "a": [5, 7], "b": [6, 8]}),
        ("a,b\n1,\n2,\n", {"a": [1, 2], "b": [None, None]}),
        ('a,b\n"x\n""y""",1\nNA,2\n', {"a": ['x\n"y"', ""], "b": [1, 2]}),
        ("a,b\ne\u0301,1\n\xe9,2\n", {"a": ["\xe9", "\xe9"], "b": [1, 2]}),
        ("a,b\n2024_01,1\n2024_02,2\n", {"a": ["2024_01", "2024_02"], "b": [1, 2]}),
        ("id,b\n9007199254740993,1e30\n7,inf\n", {"id": ["9007199254740993", "7"], "b": [1e30, np.inf]}),
        ('a,b\n"1,234.5","1,200"\n2,3\n', {"a": [1234.5, 2], "b": [1200, 3]}),
        ("a;b\n1.234,5;1,200\n2 000;3\n", {"a": [1234.5, 2000], "b": [1.2, 3]}),
        ("a;b\n1,5;2.25\n3;4\n", {"a": [1.5, 3], "b": [2.25, 4]}),
        ('{"a": true}\n{"a": null, "b": 1}', {"a": ["true", ""], "b": [None, 1]}),
        ("2,1,cat,dog\n0.5,1\n1.5,0\n", unnamed([0.5, 1.5], ["dog", "cat"])),
        ("2,4,p,q,r\n1,2,3,4,2\n5,6,7,8,0\n", unnamed([1, 5], [2, 6], [3, 7], [4, 8], ["r", "p"])),
    ],
)
def test_layouts_and_cells(read, content, expected):
    assert read(content) == expected


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ("a;b\n1,234;1\n", "line 2, column 'a'.*decimal=", {"decimal": ","}, {"a": [1.234], "b": [1]}),
        ("a;b\n1,234;1\n", "line 2, column 'a'.*decimal=", {"decimal": "."}, {"a": [1234], "b": [1]}),
        ("a;b\n1.234;1,5\n", "line 2, column 'a'.*decimal=", {"decimal": ","}, {"a": [1234], "b": [1.5]}),
        ("id,7\n1,2\n", "line 1.*header=", {"header": True}, {"id": [1], "7": [2]}),
        ("c,2019,2020\nx,1,5\n", "header=", {"header": True}, {"c": ["x"], "2019": [1], "2020": [5]}),
        ("0,1,2\n5,3,1\n", "header=", {"header": False}, unnamed([0, 5], [1, 3], [2, 1])),
        ("x\n4,1\n6,6\n", "line 1.*separator=", {"separator": ";"}, {"x": [4.1, 6.6]}),
        ("Birds\n1,2\n3,4\n", r"skip_lines=\[1\]", {"skip_lines": [1]}, unnamed([1, 3], [2, 4])),
        ("a\nkg\n1\n2\n", r"skip_lines=\[2\]", {"skip_lines": [2]}, {"a": [1, 2]}),
        (PLAIN + "Total,-0.75,12\n", r"skip_lines=\[5\]", {"skip_lines": [5]}, TABLE),
        ("a\n1\n-\n2\n", "line 3, column 'a': '-'.*missing=", {"missing": "-"}, {"a": [1, None, 2]}),
        ("a\n01\n3+\n2\n", r"text=\['a'\]", {"text": "a"}, {"a": ["01", "3+", "2"]}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, content, message, options, expected):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert read(content, **options) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("[]", "no rows"),
        (PLAIN + "\ndi,1\n", "line 6 has 2 fields"),
        (PLAIN + "di,1,5,6\n", "line 5 has 4 fields"),
        ("a,b\n1,2,3\n", "line [12]"),
        ("a,b,c\n1,2\n3,4\n", "line [12]"),
        ("a,b\nx,y,z\n", "line [12]"),
        ("a,b,c\n1,2\n3,4,5\n6,7,8\n", "line 2"),
        ("1,2\n3,4,5\n6,7,8\n", "line 1"),
        ('a,b\n"x\ny",1\nz\n', "line 4"),
        (PLAIN + '"di,1,2\ned,3,4\n', "line 5: a quote"),
        ("a,b\n" + "1,x\n" * MANY + '1,"y\n2,z\n', f"line {MANY + 2}: a quote"),
        ('a,b\n"x,1\ny,2\n', "line 2: a quote"),
        ("a;b\n1.5;1\n2,5;2\n", "line 3.*decimal mark"),
        ("a,b\n" + "1,2\n" * MANY + "x,2\n", f"line {MANY + 2}, column 'a': 'x'"),
        ("a,b\n" + "".join(f"{n},1\n.,1\n" for n in range(30)), "line 3, column 'a'"),
        ("3,1,cat,dog\n0.5,1\n1.5,0\n", "promises 3 rows"),
        ("2,1,cat,dog\n0.5,1\n1.5,2\n", "row 2 has class 2"),
        ('{"a": 1}\n{"a": 2,}\n', "line 2.*not valid JSON"),
        ('{"a": 1}\n{"a": [2]}\n', "line 2.*'a' is nested"),
        ('{"a": 1, "a": 2}', "same key twice"),
        ('{"a": "x\\u0000y"}', "NUL"),
        ('{"a": 1, "a ": 2}', "two keys differ"),
        ('[{"a": 1},\n{"a": 2}', "cut short"),
        ("[[1, 2]]", "expected a JSON record"),
        ('{"a":' + "[" * 100_000, "nested"),
        ("".join(f'{{"{n}": 1}}\n' for n in range(5000)), "too few keys"),
        ("<!DOCTYPE html>\n<html>", "web page"),
        (bytes(range(256)), "encoding="),
        (PLAIN.encode("utf-16-le"), "encoding="),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_file_names_itself_and_the_cause(read, content, message):
    with pytest.raises(ValueError, match=f"table.txt: .*{message}"):
        read(content)


@pytest.mark.parametrize(
    "options", [{"separator": ";;"}, {"decimal": ";"}, {"text": "z"}, {"skip_lines": [0]}, {"encoding": "x"}]
)
def test_bad_options(read, options):
    with pytest.raises(ValueError, match=r"separator|decimal|no column 'z'|skip_lines|encoding"):
        read(PLAIN, **options)


def test_options_for_gaps_and_text(read):
    table = read("a,b\n-999.0,NA\n2,US\n", missing=[-999], text=["b"])
    assert table == {"a": [None, 2], "b": ["NA", "US"]}


@pytest.mark.parametrize("word", ["Së Rîmî-Geçrärö", "竟况冠嘿", "Южный", "👨\u200d💻 ✅", "57 ℃, 85 µm"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_is_never_taken_for_another_encoding(read, word, encoding):
    assert read(f"{word};n\n{word}!;1\n".encode(encoding)) == {word: [word + "!"], "n": [1]}


def test_legacy_encodings(read):
    assert read("größe;n\nEspaña €;1\n".encode("cp1252"))["größe"] == ["España €"]
    assert read("имя;n\n Южный;1\n".encode("cp1251"), encoding="cp1251")["имя"] == ["Южный"]


def test_late_rows_can_change_a_column(read):
    assert read("a,b\n" + "007,1\n" * MANY + "x,1\n" * MANY)["a"] == ["007"] * MANY + ["x"] * MANY
    assert read("a;b\n" + "2;1\n" * MANY + "2,5;1\n")["a"] == [2] * MANY + [2.5]
    assert read('{"a": 1}\n' * MANY + '{"b": "x"}')["b"] == [""] * MANY + ["x"]


@pytest.mark.parametrize("seed", range(40))
def test_what_the_csv_module_writes_is_read_back(read, seed):
    random = np.random.default_rng(seed)
    rows = random.integers(1, 30) if seed else 5000
    words = ["a b", "c,d", "e;f", 'g"h', "i\nj", "k\tl", "m|n", "plain"]
    table = {"row id": list(range(rows))}
    for index in range(random.integers(1, 5)):
        values = random.normal(0, 1e3, rows) if random.random() < 0.5 else random.choice(words, rows)
        table[f"c{index}"] = values.tolist()
    file = io.StringIO()
    csv.writer(file, delimiter=",;\t|"[seed % 4]).writerows([table, *zip(*table.values(), strict=True)])
    assert read(file.getvalue()) == table


def test_the_example_files():
    train, test = (read_table(EXAMPLES / "iris" / name) for name in ("train.csv", "test.csv"))
    _, counts = np.unique(np.concatenate([train["species"], test["species"]]), return_counts=True)
    assert (len(test["species"]), counts.tolist()) == (30, [50, 50, 50])
    cars = read_table(EXAMPLES / "cars" / "cars.json")
    assert (len(cars["Name"]), len(drop_missing(cars)["Name"])) == (406, 392)
    assert cars["Horsepower"].dtype == np.float64


@pytest.mark.parametrize(
    "content",
    [
        "2,4,auk,gull,\n1,2,3,4,1\n5,6,7,8,0\n",  # padded, as a spreadsheet saves it
        "2,4,auk,gull,\n1,2,3,4,1,\n5,6,7,8,0,\n",
        "Birds\n\n2,4,auk,gull\n1,2,3,4,1\n5,6,7,8,0\n",
    ],
)
def test_a_line_of_counts_may_be_padded_or_have_a_title(tmp_path, content):
    (tmp_path / "birds.csv").write_text(content)
    table = read_table(tmp_path / "birds.csv")
    assert [column.tolist() for column in table.values()] == [[1, 5], [2, 6], [3, 7], [4, 8], ["gull", "auk"]]
