import json
import pickle
from contextlib import suppress

import pytest
from pydantic import BaseModel

from bt_harness import Harness, InputError, Library, NodeError
from meta_harness.datasets import tables
from meta_harness.datasets.cases import answered_right, read_cases
from tests.mutating import mutations

SPEC = """tree t(text: str, unit_price: float, rush: bool = false) -> label
  symbol label: "a" | "b"
  set label = "a"
"""
CASES = [
    {"text": "café, to go", "unit_price": 1.5, "rush": True, "label": "a"},
    {"text": "007", "unit_price": 1200.0, "rush": False, "label": "b"},
]
CLEAN = 'text,unit_price,rush,label\n"café, to go",1.5,true,a\n007,1200,false,b\n'
LINES = "".join(json.dumps(case) + "\n" for case in CASES)


@pytest.fixture
def read(tmp_path):
    def read(content, spec=SPEC, name="cases.txt", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_cases(tmp_path / name, spec, **options)

    return read


SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "title and gaps": "Labels, March\n\n" + CLEAN.replace("\n0", "\n,,,\n\n0") + "\n\n",
    "joined files": CLEAN.replace("\n0", "\ntext,unit_price,rush,label\n0"),
    "tabs": "text\tunit_price\trush\tlabel\t\ncafé, to go\t1.5\t1\ta\t\n007\t1.2e3\t0\tb\t\n",
    "german": "sep=;\nText;Unit Price;RUSH;Label\ncafé, to go;1,5;TRUE;A\n007;1.200;FALSE;B \n",
    "grouped": CLEAN.replace("1200", '"1,200"').replace("true", "yes").replace("false", "No"),
    "padded": 'text, unit_price, rush, expected label\n"café, to go", 1.5, true, "a"\n007 , 1200, false, b\n',
    "full width": CLEAN.replace("1.5", "\uff11\uff0e\uff15").replace(",a", ",\uff21"),
    "jsonl": LINES,
    "jsonl with gaps": "\ufeff\n" + LINES.replace("\n", "\r\n\r\n").replace("unit_price", "unitPrice"),
    "json list": json.dumps(CASES, indent=2),
    "json of strings": LINES.replace("1.5", '"1.5"').replace("true", '"true"'),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_cases(read, form):
    assert repr(read(SAVED[form])) == repr(CASES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no cases"),
        ("text,unit_price,label\n", "has no cases"),
        ("text,label\nhi,a\n", "no column 'unit_price'; it has text, label"),
        ("text,unit_price,labl\nhi,1,a\n", "no column 'label'; rename 'labl'"),
        ("text,unit_price,label,label\nhi,1,a,b\n", ":1: two columns are named 'label'"),
        (CLEAN + "hi, you,1,true,a\n", ":4: this row has 5 cell.*put quotes"),
        (CLEAN + "Total\n", ":4: this row has 1 cell"),
        (CLEAN + '"open,1,true,a\nnext,1,true,a\n', ":4: this row's quotes"),
        (CLEAN + '"two\nlines",1,true,a\nhi,1,true,aa\n', ":6: 'label' cannot be 'aa'; did you mean 'a'"),
        (CLEAN + "hi,1,true,\n", ":4: there is no answer in 'label'"),
        (CLEAN + "hi,,true,a\n", ":4: 'unit_price' is empty"),
        (CLEAN + "hi,NaN,true,a\n", "declare the input as `unit_price: float = null`"),
        (CLEAN + "hi,inf,true,a\n", "must be a number"),
        (b"PK\x03\x04\x14\x00", "this is a workbook"),
        (LINES.replace("1.5", "1e999"), "not a finite number"),
        (CLEAN + "hi,1e999,true,a\n", "must be a number"),
        (CLEAN + "hi,1,maybe,a\n", "true or false"),
        ('text,unit_price,label\nhi,"1,200",a\n', "may mean 1.2 or 1200"),
        (CLEAN.encode("cp1252"), ":2: this is not UTF-8"),
        (LINES + "{oops}\n", ":3: this is not JSON"),
        (LINES + "3\n", ":3: a case is an object"),
        (LINES.replace("1.5", "NaN"), "not a finite number"),
        (LINES.replace('"007"', "7"), ":2: 'text' must be str"),
        pytest.param("[" * 100_000, "not JSON", id="deep"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_limits_are_held(read, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 1)
    with pytest.raises(InputError, match="limit of 1 cases"):
        read(CLEAN)
    monkeypatch.setattr(tables, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="limit of 10 bytes"):
        read(CLEAN)


def test_whole_numbers_are_exact_and_never_guessed(read):
    spec = "tree t(n: int) -> m\n  set m = n\n"
    assert read("n;m\n9007199254740993;x\n3.0;2\n1,234;\t[1]\n", spec) == [
        {"n": 9007199254740993, "m": "x"},
        {"n": 3, "m": 2},
        {"n": 1234, "m": [1]},
    ]
    with pytest.raises(InputError, match="may mean 1 or 1000"):
        read("n;m\n1.000;1\n", spec)


def test_blanks_take_defaults_and_other_columns_stay(read):
    assert read("id,text,unit_price,rush,label\n9,,2,,b\n") == [
        {"id": "9", "text": "", "unit_price": 2, "label": "b"}
    ]


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "#N/A", "NaN", "NULL", "-"])
def test_a_missing_number_is_null_and_the_same_text_stays_text(read, gap):
    spec = "tree t(text: str, n: int = null) -> m\n  set m = n\n"
    assert read(f"text,n,m\n{gap},{gap},1\n", spec) == [{"text": gap, "m": 1}]


def test_cases_share_no_list(read):
    first, second = read("xs,m\n[1],1\n[1],1\n", "tree t(xs: list[int]) -> m\n  set m = 1\n")
    assert first["xs"] is not second["xs"]


def test_a_damaged_file_is_read_or_refused(read):
    for damaged in mutations(SAVED.values(), 600):
        with suppress(InputError):
            json.dumps(read(damaged), allow_nan=False)


def test_an_evaluator_of_your_own_needs_no_particular_column(read):
    assert read("Worlds\n\nseed;rush\n4;yes\n", complete=False) == [{"seed": "4", "rush": True}]


def test_the_score_says_what_was_wrong():
    evaluate = pickle.loads(pickle.dumps(answered_right))
    right, wrong = (evaluate(Harness(SPEC), case) for case in CASES)
    assert (right.objectives, right.feedback) == (1, "")
    assert (wrong.objectives, wrong.feedback) == (0, 'label was "a", wanted "b"')


def test_a_tree_that_fails_has_not_answered():
    failing = Harness('tree t -> label, n\n  sequence\n    set label = "a"\n    check false\n')
    assert answered_right(failing, {"label": "a"}).objectives == 0
    assert answered_right(failing, {"n": 1}).feedback == "the tree failed; n was not set, wanted 1"


def test_a_case_with_no_answer_is_not_counted_right():
    with pytest.raises(InputError, match="no answer to compare; give it 'label'"):
        answered_right(Harness(SPEC), {"text": "", "unit_price": 1, "lable": "a"})


def test_an_error_is_raised_not_scored():
    with pytest.raises(NodeError, match="division"):
        answered_right(Harness("tree t(n: int) -> m\n  set m = 1 / n\n"), {"n": 0, "m": 1})


def test_an_output_that_is_also_an_input_has_a_column_of_its_own(read):
    harness = Harness("tree t(x: float) -> x\n  set x = x + 0.2\n")
    cases = read("x,expected x\n0.1,0.3\n0.1,0.1\n", harness)
    assert [answered_right(harness, case).objectives for case in cases] == [1, 0]
    with pytest.raises(InputError, match="no column 'expected_x'"):
        read("x\n1\n", harness)


def test_a_tree_with_no_outputs_answers_with_its_status(read):
    harness = Harness("tree t(n: int)\n  check n > 0\n")
    cases = read("n,status\n1,SUCCESS\n0,failure\n0,success\n", harness)
    assert [answered_right(harness, case).objectives for case in cases] == [1, 1, 0]


def test_records_and_lists_are_plain_data(read):
    library = Library()

    @library.type
    class Point(BaseModel):
        x: float
        y: int = 0

    harness = Harness("tree t(ps: list[Point]) -> p\n  symbol p: Point\n  set p = ps[0]\n", library)
    cases = read('ps\tp\n[{"x": 1}]\t{"x": 1, "y": 0}\n[{"x": 1}]\t{"x": 2}\n', harness)
    assert cases[0] == {"ps": [{"x": 1, "y": 0}], "p": {"x": 1, "y": 0}}
    assert [answered_right(harness, case).objectives for case in cases] == [1, 0]
