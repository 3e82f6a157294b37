import bz2
import datetime
import gzip
import io
import pickle
import zipfile

import openpyxl
import pandas as pd
import pytest

CSV = b"name,mass,day,ok\nann,1.125,2024-01-31,true\n,,2024-02-01,false\n"
TABLE = {"name": ["ann", ""], "mass": [1.125, None], "day": ["2024-01-31", "2024-02-01"], "ok": ["true", "false"]}
TYPED = TABLE | {"name": ["ann", None], "day": [datetime.date(2024, 1, 31), datetime.date(2024, 2, 1)]}
PARQUET = pd.DataFrame(TYPED | {"ok": [True, False]}).to_parquet()


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def zipped():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", CSV)
    return file.getvalue()


def test_gzip_parquet_and_excel(read):
    book = workbook(birds=[[], ["Birds"], list(TYPED), *zip(*TYPED.values(), strict=True)], more=[["a"], ["007"], [7]])
    assert read(gzip.compress(CSV)) == read(PARQUET) == read(book) == TABLE
    assert read(book, sheet="more") == {"a": ["007", "7"]}
    with pytest.raises(ValueError, match="no sheet 'x'"):
        read(book, sheet="x")


def test_parquet_types(read):
    frame = pd.DataFrame({"id": [2**53 + 1, 1], "n": [1, -9], "wait": pd.to_timedelta([1.5, None], "s")})
    expected = {"id": ["9007199254740993", "1"], "n": [1, None], "wait": [1.5, None]}
    assert read(frame.to_parquet(), missing=[-9]) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (bz2.compress(CSV), "bzip2"),
        (zipped(), "zip archive"),
        (pickle.dumps(TABLE), "pickle"),
        (b"%PDF-1.7\n1 0 obj\n", "PDF"),
        (gzip.compress(CSV)[:-9], "gzip file is damaged"),
        (PARQUET[:-9], "Parquet file is damaged"),
        (pd.DataFrame({"a": [[1]]}).to_parquet(), "not flat"),
        (workbook()[:-30], "no readable Excel"),
        ("a,b\nZürich,1\n".encode() + b"Gen\xe8ve,2\n", "line 3 has a byte"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_table_is_refused_by_name(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)
