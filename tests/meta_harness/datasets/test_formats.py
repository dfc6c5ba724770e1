"""Workbooks and Parquet files, written by the libraries that users write them with."""

import random
from contextlib import suppress
from datetime import date
from decimal import Decimal

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from bt_harness import InputError
from bt_harness.images import Image
from meta_harness import read_cases
from meta_harness.datasets.cases import cases_beside

SPEC = (
    "tree t(code: str, price: float, day: str, rush: bool = false, n: int = null) -> label\n  set label = 1\n"
)
CASES = [
    {"code": "7", "price": 1.234, "day": "2024-03-01", "rush": True, "n": 3, "label": "a"},
    {"code": "007", "price": 0.3, "day": "2024-03-02", "label": "a"},
]
HEADER = ["Code", "Price", "Day", "Rush", "N", "Label"]
ROWS = [[7, 1.234, date(2024, 3, 1), True, 3, "a"], ["007", 0.1 + 0.2, date(2024, 3, 2), None, "#N/A", "a"]]


def workbook(path, edit=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    edit(book)
    book.save(path / "t.cases.xlsx")
    return path / "t.cases.xlsx"


def parquet(path, **columns):
    pyarrow.parquet.write_table(pyarrow.table(columns), path / "t.cases.parquet")
    return path / "t.cases.parquet"


def test_a_sheet_gives_the_cases_that_its_csv_would(tmp_path):
    file = workbook(tmp_path, cases=[HEADER, *ROWS])
    assert repr(read_cases(file, SPEC)) == repr(CASES)
    assert cases_beside(tmp_path / "t.bt") == file


def test_a_sheet_as_people_lay_it_out(tmp_path):
    def edit(book):
        book["cases"].merge_cells("G5:G6")
        book["old"].sheet_state = "hidden"

    laid_out = [["Orders, March"], [], [None, *HEADER], [], *([None, *row] for row in ROWS), ["a note"]]
    file = workbook(tmp_path, edit, notes=[["Read me"], ["first"]], empty=[], old=[HEADER], cases=laid_out)
    assert read_cases(file, SPEC) == CASES


def test_a_doubtful_workbook_is_refused_with_its_cause(tmp_path):
    with pytest.raises(InputError, match="the sheets 'train' and 'test' both"):
        read_cases(workbook(tmp_path, train=[HEADER, *ROWS], test=[HEADER, *ROWS]), SPEC)
    with pytest.raises(InputError, match="xlsx:4: 'price' must be a number"):
        read_cases(workbook(tmp_path, cases=[[], HEADER, ROWS[0], ["x", "free", "", "", "", "a"]]), SPEC)
    with pytest.raises(InputError, match=r"may mean 1\.2 or 1200"):
        read_cases(workbook(tmp_path, cases=[HEADER, ["x", "1.200", "", "", "", "a"]]), SPEC)
    with pytest.raises(InputError, match="reaches to cell XFD1048576"):
        read_cases(workbook(tmp_path, lambda book: book["s"].cell(2**20, 2**14, "x"), s=[HEADER]), SPEC)


def test_parquet_gives_the_cases_that_its_json_would(tmp_path):
    file = parquet(
        tmp_path,
        code=pyarrow.array(["7", "007"]).dictionary_encode(),
        price=pyarrow.array([1.234, 0.3], pyarrow.float32()),
        day=[date(2024, 3, 1), date(2024, 3, 2)],
        rush=[True, None],
        n=[3.0, float("nan")],
        label=["a", "a"],
    )
    assert repr(read_cases(file, SPEC)) == repr(CASES)


def test_parquet_holds_lists_records_and_images(tmp_path):
    photo = {"bytes": b"GIF89a", "path": "cat.gif"}
    file = parquet(tmp_path, photo=[photo], xs=[[1, 2]], y=[{"price": Decimal("12.50")}])
    cases = read_cases(file, "tree t(photo: image, xs: list[int]) -> y\n  set y = 1\n")
    assert cases == [{"photo": Image(b"GIF89a"), "xs": [1, 2], "y": {"price": 12.5}}]
    with pytest.raises(InputError, match="parquet:2: inf is not a finite number"):
        read_cases(parquet(tmp_path, y=[1.0, float("inf")]), "tree t -> y\n  set y = 1\n")


def test_a_damaged_file_is_read_or_refused(tmp_path):
    chance = random.Random(0)
    columns = {name: [case.get(name) for case in CASES] for name in CASES[0]}
    for file in (workbook(tmp_path, cases=[HEADER, *ROWS]), parquet(tmp_path, **columns)):
        whole = file.read_bytes()
        for _ in range(100):
            at = chance.randrange(4, len(whole))
            file.write_bytes(whole[:at] + chance.randbytes(1) + whole[at + chance.choice([1, 1, 9999]) :])
            with suppress(InputError):
                assert len(read_cases(file, SPEC)) <= len(CASES)
