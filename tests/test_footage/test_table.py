import numpy as np
import pandas as pd
import pytest

from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.table import numbers, read_table


def table_of(tmp_path, text, required=(), encoding="utf-8"):
    (tmp_path / "table.csv").write_bytes(text.encode(encoding))
    return read_table(tmp_path / "table.csv", required)


@pytest.mark.parametrize("title", ["", "Cases for Monday,,,\n\n"])
def test_text_stays_text(tmp_path, title):
    rows = '007,"A yard; marked ""B"", with\na wall; a door; a gate; a well",,NA\n1e3,True,5,\n'
    table = table_of(tmp_path, f"{title}Path , CAPTION1,start_frame,caption2\n{rows}")
    assert table.to_dict("list") == {
        "path": ["007", "1e3"],
        "caption1": ['A yard; marked "B", with\na wall; a door; a gate; a well', "True"],
        "start_frame": ["", "5"],
        "caption2": ["NA", ""],
    }


@pytest.mark.parametrize(
    "text",
    [
        "t,x\n0,1.5\n1,-2\n2,\n",
        "sep=;\nt;x\n0;1,500\n1;-2\n2\n",
        't,x\n0,"1,5"\nt,x\n1,-2\n2,NaN',
        "t\tx\n0\t1,5\n1\t-2\n2\t",
    ],
)
def test_numbers(tmp_path, text):
    np.testing.assert_array_equal(numbers(table_of(tmp_path, text, ["t", "x"]), "x"), [1.5, -2, np.nan])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('t,x\n0,5\n1,"1,234"\n', "line 3: x is '1,234': the decimal mark is unclear"),
        ("t;x\n0;1.5\n1;2,5\n", "line 3: x is '2,5': the decimal mark is unclear"),
        ("t,x\n\n0,left\n", "line 3: x is 'left': expected a number"),
        ("t,x\n0,5,1,5\n", "line 2: 4 cells under a header of 2"),
        ("t,x,X\n0,1,2\n", "two columns are named 'x'"),
        ("t,y\n0,1\n", r"missing column 'x' \(found: t, y\)"),
        ("\n", "empty"),
    ],
)
def test_an_unclear_table_is_refused_with_the_place_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        numbers(table_of(tmp_path, text, ["t", "x"]), "x")


@pytest.mark.parametrize(
    "cells", [("1,234.5", "2,000"), ("1.234,5", "2.000"), ("1\xa0234,5", "2 000"), ("1 234.5", "2e3")]
)
def test_thousands_separators_that_can_be_read_in_one_way_only(tmp_path, cells):
    table = table_of(tmp_path, "t;Eye Height\n0;{}\n1;{}\n".format(*cells), ["eye_height"])
    assert numbers(table, "eye_height").tolist() == [1234.5, 2000]


def test_a_long_table_keeps_its_order_and_line_numbers(tmp_path):
    table = table_of(tmp_path, "t\n" + "\n".join(map(str, range(9000))))
    assert numbers(table, "t").tolist() == (table.index - 2).tolist() == list(range(9000))


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(InputError, match="not UTF-8"):
        table_of(tmp_path, "t,x\n0,1\n", encoding="utf-16")


def test_parquet(tmp_path):
    path = tmp_path / "table.parquet"
    pd.DataFrame({" T ": [0.0, 0.5], "Fire": [True, False]}).set_index(" T ").to_parquet(path)
    assert read_table(path, ["t"]).to_dict("list") == {"t": [0, 0.5], "fire": [True, False]}
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"table\.parquet: cannot be read"):
        read_table(path)
