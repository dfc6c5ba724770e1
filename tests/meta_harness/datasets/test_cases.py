import json
import pickle
import tracemalloc
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from bt_harness import Harness, InputError, Library, NodeError
from bt_harness.images import Image
from meta_harness.datasets import tables
from meta_harness.datasets.cases import answered_right, read_cases, same_value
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
    "dollars": CLEAN.replace("1.5", "$1.50").replace("1200", '"$1,200"'),
    "euros": "text;unit_price;rush;label\ncafé, to go;1,50 €;true;a\n007;1.200 €;false;b\n",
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
        (b"PK\x03\x04\x14\x00", "no workbook that can be read"),
        (LINES.replace("1.5", "1e999"), "not a finite number"),
        (CLEAN + "hi,1e999,true,a\n", "must be a number"),
        (CLEAN + "hi,1,maybe,a\n", "true or false"),
        ('text,unit_price,label\nhi,"1,200",a\n', "may mean 1.2 or 1200"),
        ("text;unit_price;label\nhi;950;a\nho;1.200;a\n", ":3: .*may mean 1.2 or 1200; write 1.2000 or 1200"),
        ("text;unit_price;label\nhi;1.234;a\n", "may mean 1.234 or 1234"),
        ("text\tunit_price\tlabel\nhi\t950\ta\nho\t1.200\ta\n", "may mean 1.2 or 1200"),
        (CLEAN + "hi,5%,true,a\n", ":4: 'unit_price' is 5%, and the cells above are plain numbers"),
        (CLEAN + "hi,$5,true,a\nho,€5,true,a\n", r":5: .*the cells above are in \$"),
        *[(CLEAN + f"hi,{cell},true,a\n", "must be a number") for cell in ("2²", "4½", "$5k", "5 kg", "(5)")],
        (CLEAN + '"Great,1,true,a\nScreen 27",2,true,b\n', ":4: a quote here is closed only on a later line"),
        (json.dumps(CASES)[:-1], "the list is not closed"),
        (json.dumps(CASES) + "\n" + json.dumps(CASES), ":2: .*more after the list"),
        (CLEAN + "Total,1201.5,,a\n", ":4: this row adds up the others"),
        (b"PAR1 oops PAR1", "no Parquet file"),
        (CLEAN.encode("cp1252"), ": this is not UTF-8"),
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


def test_a_misspelled_optional_key_is_named_and_other_keys_pass(read):
    class Item(BaseModel):
        quantity: int = 1
        unit_price: float = Field(0, alias="unitPrice")

    class Order(BaseModel):
        items: list[Item]
        rush: bool = False

    library = Library()
    library.type(Order)
    harness = Harness("tree t(order: Order) -> n\n  set n = 1\n", library)

    def read_order(order):
        return read(json.dumps({"order": order, "n": 1}), harness)[0]["order"]

    with pytest.raises(InputError, match=":1: 'order' has no field 'Rush'; did you mean 'rush'"):
        read_order({"items": [], "Rush": True})
    with pytest.raises(InputError, match="no field 'quantty'; did you mean 'quantity'"):
        read_order({"items": [{}, {"quantty": 3}]})
    assert read_order({"items": [], "customer": 7}) == {"items": [], "rush": False}
    assert 2.5 in read_order({"items": [{"unitPrice": "2.5"}]})["items"][0].values()


TEXTS = "tree t(text: str) -> label\n  set label = text\n"


@pytest.mark.parametrize(
    "texts",
    [
        ['"Best buy of the year', "fine", 'The screen is 27"', "bad"],
        ['"Best buy of the year', 'The screen is 27"', "fine", "bad"],
        ['"Wow" she said', "fine"],
        ["fine", '"never closed', "bad"],
    ],
)
@pytest.mark.parametrize("headings", [("text", "label"), ("label", "text")])
def test_a_quote_in_unquoted_tsv_is_text(read, texts, headings):
    cases = [{"text": text, "label": "ab"[index % 2]} for index, text in enumerate(texts)]
    lines = ["\t".join(headings), *("\t".join(map(case.get, headings)) for case in cases)]
    assert read("\n".join(lines), TEXTS) == cases


def test_quoted_cells_still_hold_lines_and_separators(read):
    wanted = [{"text": "Hi, there\nthanks", "label": "a"}, {"text": 'say "no"', "label": "b"}]
    assert read('text,label\n"Hi, there\nthanks",a\n"say ""no""",b\n', TEXTS) == wanted
    assert read('text\tlabel\n"Hi, there\nthanks"\ta\n"say ""no"""\tb\n', TEXTS) == wanted


def test_a_single_column_of_inputs_keeps_its_commas(read):
    cases = read('text\nHi, there\n"Yes, you"\n', TEXTS, complete=False)
    assert cases == [{"text": "Hi, there"}, {"text": "Yes, you"}]


def test_tsv_that_can_be_read_both_ways_is_refused(read):
    with pytest.raises(InputError, match=":2: a quote here"):
        read('text\tlabel\n"one\ta\ntwo"\tb\n', TEXTS)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["$5.00", "-$40", "$-3", "($1,200.50)", "7"], [5, -40, -3, -1200.5, 7]),
        (["5%", "12.5 %", "0", "-7%"], [0.05, 0.125, 0, -0.07]),
        (["1.200", "950", "3,5"], [1200, 950, 3.5]),
        (["1.200", "950", "3.5"], [1.2, 950, 3.5]),
        (["1,20,000", "1'200.5"], [120_000, 1200.5]),
        (["(40.75)", "1,200.50-"], [-40.75, -1200.5]),
        (["USD 5", "6 USD"], [5, 6]),
    ],
)
def test_numbers_as_people_write_them(read, cells, numbers):
    cases = read("x;y\n" + "".join(f"{cell};1\n" for cell in cells), "tree t(x: float) -> y\n  set y = x\n")
    assert [case["x"] for case in cases] == numbers


def test_an_untyped_column_is_read_as_carefully(read):
    assert [case["label"] for case in read("text,label\na,1.10\nb,1.1\n", TEXTS)] == ["1.10", "1.1"]
    assert [case["label"] for case in read("text,label\na,2.50\nb,2.5\n", TEXTS)] == [2.5, 2.5]
    with pytest.raises(InputError, match=r"may mean 1\.2 or 1200"):
        read("text;label\na;950\nb;1.200\n", TEXTS)


class Line(BaseModel):
    price: Decimal


class Invoice(BaseModel):
    lines: list[Line]
    tags: set[str]
    paid: datetime


def test_equal_records_are_right_however_they_are_written(read):
    library = Library()

    @library.action
    def invoice() -> Invoice:
        return Invoice(lines=[Line(price="12.5")], tags=set("abcdef"), paid=datetime(2024, 3, 1, tzinfo=UTC))

    harness = Harness("tree t -> bill\n  symbol bill: Invoice\n  action invoice -> bill\n", library)
    right = {"lines": [{"price": "12.50"}], "tags": list("fedcba"), "paid": "2024-03-01T01:00:00+01:00"}
    bills = [right, right | {"tags": list("abcde")}, right | {"lines": [{"price": "12.51"}]}]
    typed = [{"bill": bill} for bill in bills]
    for cases in (typed, read("\n".join(map(json.dumps, typed)), harness)):
        assert [answered_right(harness, case).objectives for case in cases] == [1, 0, 0]


@dataclass
class Span:
    ends: frozenset[float]


@pytest.mark.parametrize(
    ("given", "same", "other"),
    [
        (Decimal("12.50"), 12.5, "12.51"),
        ({"a": {1, 2}}, {"a": [2, 1]}, {"a": [1, 2, 3]}),
        ({1: (0.1 + 0.2,)}, {"1": [0.3]}, {"1": [0.3, 0.3]}),
        (Span(frozenset([0.1 + 0.2, 1.0])), {"ends": [1, 0.3]}, {"ends": [1, 0.3], "unit": "m"}),
        ([1, 2], [1.0, 2.0], [2, 1]),
        (Line(price="1.0"), Line(price="1"), "1"),
    ],
)
def test_values_are_compared_as_values(given, same, other):
    assert (same_value(given, same), same_value(given, other)) == (True, False)


def test_a_cell_names_an_image_under_the_folder_of_the_cases(read, tmp_path):
    spec = "tree t(photo: image, more: list[image] = []) -> y\n  set y = 1\n"
    image = Image(b"GIF89a")
    (tmp_path / "pets").mkdir()
    (tmp_path / "pets" / "cat.gif").write_bytes(image.data)
    cases = read(f'photo\tmore\ty\npets\\cat.gif\t["pets/cat.gif"]\t1\n{image}\t\t1\n', spec)
    assert cases == [{"photo": image, "more": [image], "y": 1}, {"photo": image, "y": 1}]
    for outside in (tmp_path / "pets" / "cat.gif", "pets/../../cat.gif"):
        with pytest.raises(InputError, match="outside the folder"):
            read(f"photo,y\n{outside},1\n", spec)
    with pytest.raises(InputError, match=r":2: 'photo' must be an image: .*dog\.gif"):
        read("photo,y\ndog.gif,1\n", spec)


def logged(text, status="success", tree="t", **more):
    run = {"bth_log": 1, "tree": tree, "inputs": {"text": text}, "outputs": {"label": "a"}, "status": status}
    return json.dumps(run | more) + "\n"


def test_a_run_log_gives_the_runs_that_have_an_answer(read):
    log = logged("kept") + logged("failed", "failure") + logged("fixed", "error", expected={"label": "b"})
    log += logged("torn")[:50] + logged("joined") + logged("other", tree="u") + logged("last")[:60]
    assert read(log, TEXTS) == [
        {"text": "kept", "label": "a"},
        {"text": "fixed", "label": "b"},
        {"text": "joined", "label": "a"},
    ]
    assert len(read(log, TEXTS, complete=False)) == 4
    assert read(logged("renamed", tree="u"), TEXTS) == [{"text": "renamed", "label": "a"}]
    assert read(logged("x", "failure"), "tree t(text: str)\n  check true") == [
        {"text": "x", "status": "failure"}
    ]
    with pytest.raises(InputError, match="no run in this log has an answer"):
        read(logged("unset", outputs={"label": None}), TEXTS)
    with pytest.raises(InputError, match="a newer release"):
        read(logged("new", bth_log=2), TEXTS)


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize(("count", "words", "multiple"), [(20_000, 10, 7), (20, 10_000, 3)])
def test_memory_is_a_small_multiple_of_the_file(tmp_path, suffix, count, words, multiple):
    cases = [{"text": f"{n} " + "word " * words, "label": "ab"[n % 2]} for n in range(count)]
    cases[0]["text"] = "🙂"
    lines = ["text,label", *(",".join(case.values()) for case in cases)]
    if suffix == "jsonl":
        lines = [json.dumps(case, ensure_ascii=False) for case in cases]
    file, harness = tmp_path / f"cases.{suffix}", Harness(TEXTS)
    file.write_text("\n".join(lines), encoding="utf-8")
    tracemalloc.start()
    try:
        read = read_cases(file, harness)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert read == cases
    assert peak < multiple * file.stat().st_size
