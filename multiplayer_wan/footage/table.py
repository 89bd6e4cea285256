"""Parquet and CSV tables, as programs and spreadsheets save them."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from multiplayer_wan.errors import InputError

SEPARATORS = ",;\t|"
ROWS_SEARCHED_FOR_HEADER = 30
BATCH_ROWS = 4096
TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
NO_VALUE = ("", "nan", "na", "n/a", "#n/a", "null", "none", "<na>")


def read_table(path: Path | str, required: Sequence[str] = ()) -> pd.DataFrame:
    """A table with its headers as `column_name` spells them, and without blank rows or a title.

    Parquet columns keep their types. Every CSV cell stays text, stripped, and "" when blank: convert a column with
    `numbers`. The index is the line (CSV) or row (Parquet) in the file, from 1, for messages.
    """
    path = Path(path)
    required = [column_name(name) for name in required]
    try:
        table = _read_parquet(path) if path.suffix.lower() == ".parquet" else _read_csv(path, required)
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8' or as Parquet") from None
    except (OSError, csv.Error, pa.ArrowException) as error:
        raise InputError(f"{path}: cannot be read as a table: {getattr(error, 'strerror', None) or error}") from None
    table.columns = pd.Index([column_name(name) for name in table.columns])
    table = table.loc[:, table.columns != ""]
    table.attrs["path"] = str(path)
    if table.columns.has_duplicates:
        raise InputError(f"{path}: two columns are named '{table.columns[table.columns.duplicated()][0]}'")
    require_columns(table, required)
    return table


def column_name(header: object) -> str:
    """Stripped and lower-cased, with words joined: " Delta Yaw" is "delta_yaw"."""
    return "_".join(str(header).lower().split())


def require_columns(table: pd.DataFrame, names: Sequence[str], hint: str = "") -> None:
    if missing := [name for name in names if name not in table]:
        found = ", ".join(table.columns[:40]) or "none"
        raise InputError(f"{source_of(table)}: missing column {', '.join(map(repr, missing))}{hint} (found: {found})")


def refuse_rows(table: pd.DataFrame, faulty: np.ndarray, column: str, cause: str) -> None:
    """Raise an error naming the first row where `faulty` is true, if there is one."""
    if faulty.any():
        row = int(faulty.argmax())
        place = f"{table.index.name or 'row'} {table.index[row]}"
        raise InputError(f"{source_of(table)}, {place}: {column} is '{table[column].iloc[row]}': {cause}")


def numbers(table: pd.DataFrame, column: str) -> np.ndarray:
    """A column as float64. Blank is NaN, true and false are 1 and 0, and a comma may be the decimal mark."""
    if pd.api.types.is_numeric_dtype(table[column]):
        return table[column].to_numpy(np.float64, na_value=np.nan, copy=True)
    text = table[column].astype("string").fillna("").str.strip().str.lower().replace(TRUTH)
    text = text.str.replace("\N{MINUS SIGN}", "-")
    if text.str.contains(f"[,{SPACES}]").any():
        text = _with_decimal_points(text, table, column)
    values = pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan, copy=True)
    refuse_rows(table, np.isnan(values) & ~text.isin(NO_VALUE).to_numpy(bool), column, "expected a number")
    return values


def source_of(table: pd.DataFrame) -> str:
    return table.attrs.get("path", "table")


def _with_decimal_points(text: pd.Series, table: pd.DataFrame, column: str) -> pd.Series:
    """The column without thousands separators and with a point for its decimal mark, if only one reading fits it."""
    is_number = text.str.fullmatch(rf"[-+]?[\d.,{SPACES}]+(?:e[-+]?\d+)?")
    readings = {}
    for mark, grouping in (".,", ",."):
        whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:[{grouping}{SPACES}]\d{{3}})+)"
        if text[is_number].str.fullmatch(rf"[-+]?{whole}(?:[{mark}]\d*)?(?:e[-+]?\d+)?").all():
            readings[mark] = text.str.replace(f"[{grouping}{SPACES}]", "", regex=True).str.replace(mark, ".")
    has_comma, has_point = ((is_number & text.str.contains(mark, regex=False)).to_numpy(bool) for mark in ",.")
    if len(readings) == 2 and not has_comma.any():
        del readings[","]
    elif len(readings) == 2 and table.attrs.get("separator") == ";" and not has_point.any():
        del readings["."]  # semicolons are used because the comma is the decimal mark
    if len(readings) != 1:
        suspects = has_comma if has_comma.any() else is_number.to_numpy(bool)
        refuse_rows(table, suspects, column, "the decimal mark is unclear; save without thousands separators")
    return text.mask(is_number, *readings.values())


def _read_parquet(path: Path) -> pd.DataFrame:
    # Without threads, reading is safe in a forked loader worker. Without metadata, a saved index stays a column.
    with path.open("rb") as file:
        stored = pq.ParquetFile(file, pre_buffer=False).read(use_threads=False)
    table = stored.to_pandas(use_threads=False, ignore_metadata=True)
    table.index = pd.RangeIndex(1, len(table) + 1, name="row")
    return table.dropna(how="all")


def _read_csv(path: Path, required: Sequence[str]) -> pd.DataFrame:
    separator, header_line, header = _find_header(path, required)
    if not any(header):
        raise InputError(f"{path}: the file is empty")

    def body() -> Iterator[tuple[int, list[str]]]:
        for line, cells in _rows(path, separator):
            if line > header_line and cells != header:
                if any(cells[len(header) :]):
                    raise InputError(f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}")
                yield line, (cells + [""] * len(header))[: len(header)]

    # Packed a batch at a time, since Python's own strings take ten times the room of the file.
    rows, batches = body(), list[pd.DataFrame]()
    while (batch := dict(islice(rows, BATCH_ROWS))) or not batches:
        batches.append(pd.DataFrame(list(batch.values()), pd.Index(list(batch), name="line"), header, dtype=str))
    table = pd.concat(batches)
    table.attrs["separator"] = separator
    return table


def _rows(path: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and stripped cells of each row that is not blank."""
    with path.open(encoding="utf-8-sig") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells


def _find_header(path: Path, required: Sequence[str]) -> tuple[str, int, list[str]]:
    """The separator, line and cells of the row with the most required names, then with the most names."""

    def merit(cells: list[str]) -> tuple[int, int]:
        names = {column_name(cell) for cell in cells if cell[:1].isalpha()}
        return len(names.intersection(required)), len(names)

    candidates = []
    for separator in SEPARATORS:
        rows = list(islice(_rows(path, separator), ROWS_SEARCHED_FOR_HEADER))
        if not any(merit(cells)[0] for _, cells in rows):
            # Free text further down may hold more names than the header, but a title fills few cells.
            filled = [sum(map(bool, cells)) for _, cells in rows]
            rows = [row for row, count in zip(rows, filled, strict=True) if 2 * count > max(filled)][:1]
        candidates += [(separator, line, cells) for line, cells in rows]
    return max(candidates, key=lambda candidate: merit(candidate[2]), default=(",", 0, []))
