"""The spec that a table alone gives."""

import random

import pytest

from bt_harness import InputError
from meta_harness.cli.drafting import draft_spec

COUNT = 60
IN_ORDER = list(range(COUNT))
SHUFFLED = random.Random(0).sample(IN_ORDER, COUNT)
WITH_GAPS = random.Random(0).sample(range(1000, 1300), COUNT)
LABELS = ["a"] * 30 + ["b"] * 30
SIZES = [n % 7 for n in IN_ORDER]


@pytest.fixture
def draft(tmp_path):
    def draft(columns, separator=",", copies=1):
        rows = [separator.join(map(str, row)) for row in zip(*columns.values(), strict=False)]
        (tmp_path / "t.csv").write_text(
            "\n".join([separator.join(columns), *rows * copies]), encoding="utf-8"
        )
        return draft_spec([tmp_path / "t.csv"], ()).entry

    return draft


@pytest.mark.parametrize("numbers", [IN_ORDER, SHUFFLED, WITH_GAPS], ids=["in order", "shuffled", "gaps"])
@pytest.mark.parametrize("heading", ["id", "index", "Unnamed: 0", "", "PassengerId", "Row No.", "sample"])
def test_a_column_that_numbers_the_rows_is_no_input(draft, heading, numbers):
    for copies in (1, 4):
        tree = draft({heading: numbers, "size": SIZES, "label": LABELS}, copies=copies)
        assert [symbol.name for symbol in tree.inputs] == ["size"]


def test_row_numbers_are_no_answer_either_and_leaving_them_out_is_said(draft, capsys):
    tree = draft({"size": SIZES, "label": LABELS, "__index_level_0__": SHUFFLED})
    assert (len(tree.inputs), tree.outputs) == (1, ("label",))
    assert "leaving out the column '__index_level_0__'" in capsys.readouterr().err


def test_numbers_that_mean_something_stay(draft):
    columns = {
        "amount": IN_ORDER,
        "store_id": SIZES,
        "price index": [n / 7 for n in IN_ORDER],
        "label": LABELS,
    }
    assert len(draft(columns).inputs) == 3
    assert len(draft({"number": IN_ORDER, "label": LABELS}).inputs) == 1


@pytest.mark.parametrize(
    ("heading", "cells", "kind"),
    [
        ("x", ["$5.00", "$12.50"], "float"),
        ("x", ["$5", "$12"], "int"),
        ("x", ["5%", "100%"], "float"),
        ("x", ["1.10", "1.1"], "str"),
        ("x", ["3.9", "3.10", "3.11"], "str"),
        ("version", ["2.50", "2.5"], "str"),
        ("x", ["2.50", "2.5", "1.10", "9.99"], "float"),
        ("x", ["1.10", "1.20", "1.25"], "float"),
    ],
)
def test_a_columns_type(draft, heading, cells, kind):
    assert str(draft({heading: cells, "label": LABELS}).inputs[0].type) == kind


@pytest.mark.parametrize("doubtful", ["1.200", "1,200"])
def test_a_doubtful_number_is_not_guessed(draft, doubtful):
    with pytest.raises(InputError, match=r"may mean 1\.2 or 1200"):
        draft({"x": [950, doubtful], "label": LABELS}, separator=";")


def test_a_measurement_is_a_float_that_starts_at_its_mean(draft):
    tree = draft({"size": SIZES, "weight": [100 + 3 * n for n in IN_ORDER]})
    assert (str(tree.symbols[0].type), tree.root.expr.value) == ("float", 188.5)
    assert str(draft({"size": SIZES, "digit": [n % 10 for n in IN_ORDER]}).symbols[0].type) == "int"


ROWS = "".join(f"a note about thing {n},{n % 7},{label}\n" for n, label in enumerate(LABELS))


def drafted(tmp_path, content):
    (tmp_path / "t.csv").write_text(content)
    return str(draft_spec([tmp_path / "t.csv"], ()))


@pytest.mark.parametrize("groups", ["Details,Values,", "Given,,Wanted", "Given,Given,Wanted", ",Values,"])
def test_names_of_groups_above_the_header_are_skipped(tmp_path, groups):
    clean = f"text,size,label\n{ROWS}"
    assert drafted(tmp_path, f"{groups}\n{clean}") == drafted(tmp_path, clean)


@pytest.mark.parametrize(
    "header",
    [
        "Ticket,Box,Result\ntext,size,label",
        "text,size,label\nwords,cm,a or b",
        "Ticket,Box,Result\nwhat the customer wrote,2024,label",
        "Ticket,,Team\nwhat the customer wrote,2024,team",
    ],
)
def test_two_full_rows_of_header_are_not_guessed_at(tmp_path, header):
    with pytest.raises(InputError, match=r"t\.csv:2: .*second row of the header"):
        drafted(tmp_path, f"{header}\n{ROWS}")


def test_a_row_of_units_is_no_case(draft):
    with pytest.raises(InputError, match="second row of the header"):
        draft({"kind": ["", *LABELS], "width": ["cm", *SIZES], "height": ["cm", *SIZES]})


@pytest.mark.parametrize("start", ["text,,label\nhi,big,a", "text,size,label\nhi,3,rare"])
def test_an_unusual_first_case_is_no_header(tmp_path, start):
    assert drafted(tmp_path, f"{start}\n{ROWS}").startswith("tree t(text: str")
