"""What must not be merged, and what must. Most tests run through both `bth score` and the pytest plugin."""

import json
import shutil
from pathlib import Path

import pytest

from meta_harness import distill
from tests.meta_harness.cli.conftest import ROUTER, TICKETS
from tests.model_server import ModelServer
from tests.tickets import tickets

COMMIT = "git init -q && git add specs && git -c user.name=t -c user.email=t@t commit -qm t"
NEARLY_RIGHT = "tree t(n: int) -> m\n  set m = n + 1\n"
CRASHING = "tree t(n: int) -> m\n  set m = [0][n]\n"
NUMBERS = "n,m\n" + "".join(f"{n},{n}\n" for n in range(100))
LOSSES = """
def loss(harness, case):
    return abs(harness.run({"n": case["n"]}).outputs["m"] - case["m"])

def negative(harness, case):
    return -loss(harness, case)

def forgiving(harness, case):
    return -abs(harness.run({"n": case["n"]}).outputs.get("m", case["m"]) - case["m"])

def positive(harness, case):
    return 1 / (1 + loss(harness, case))
"""
JUDGE = """
from bt_harness.models import Model, blocking

judge = Model("judge", base_url="URL", max_tokens=5)

def evaluate(harness, case):
    label = harness.run({"text": case["text"]}).outputs["label"]
    try:
        return float(blocking(judge.ask(f"Is this right? {case['text']}: {label}")).text)
    except Exception:
        return 0.5
"""
ASK = 'tree t(text: str) -> label\n  symbol label: str\n  action llm("Sort: {text}") -> label\n'
BOTH = 'tree t(text: str) -> label, urgent\n  sequence\n    set label = "other"\n    set urgent = false\n'
BOTH_CASES = "text,label,Urgent\nhello,other,no\n"


@pytest.fixture
def change(bth):
    def write(old, new, cases):
        bth.write("old/a.bt", old)
        bth.write("specs/a.bt", new)
        bth.write("specs/a.cases.csv", cases)
        bth.write("losses.py", LOSSES)

    return write


def sorts_rightly(call):
    return "billing" if "refund" in call.prompt or "invoice" in call.prompt else "other"


@pytest.mark.parametrize(
    "options",
    [
        ["evaluate=losses.py:loss", "minimize=score", "against=old"],
        ["evaluate=losses.py:loss", "minimize=score", "limit=score=2"],
        ["evaluate=losses.py:negative", "against=old"],
        ["evaluate=losses.py:negative", "min=-2"],
        ["evaluate=losses.py:forgiving", "against=old"],
        ["evaluate=losses.py:forgiving", "min=-2"],
    ],
    ids=" ".join,
)
def test_an_error_is_never_a_perfect_loss(gate, change, options):
    change(NEARLY_RIGHT, CRASHING, NUMBERS)
    done = gate(*options)
    assert (done.code, "99 of 100 cases" in done.out) == (1, True)
    change(CRASHING, NEARLY_RIGHT, NUMBERS)
    assert gate(*options).code == 0


def test_an_error_counts_as_zero_where_zero_misses_the_bar(gate, change):
    change(NEARLY_RIGHT, "tree t(n: int) -> m\n  set m = n * n / n\n", NUMBERS)
    assert gate("evaluate=losses.py:positive", "min=0.99").code == 0
    assert gate("evaluate=losses.py:positive", "min=0.995").code == 1


def test_wrong_answers_may_not_turn_into_errors_for_nothing(gate, change):
    change("tree t(n: int) -> m\n  set m = 0\n", CRASHING, NUMBERS)
    done = gate("against=old")
    assert (done.code, "99 of 100 cases newly end in an error" in done.out) == (1, True)


@pytest.mark.parametrize(
    "new",
    [
        'tree t(text: str) -> label\n  set label = "other"\n',
        BOTH.replace("urgent", "is_urgent"),
        'tree t(text: str, urgent: bool) -> label\n  set label = "other"\n',
    ],
    ids=["deleted", "renamed", "made an input"],
)
def test_an_output_may_not_go_while_its_column_stays(gate, change, new):
    change(BOTH, new, BOTH_CASES)
    done = gate("against=old")
    assert (done.code, "no longer gives 'urgent'" in done.out) == (1, True)


def test_an_output_may_go_with_its_column(gate, change):
    change(BOTH, 'tree t(text: str) -> label\n  set label = "other"\n', "text,label\nhello,other\n")
    assert gate("against=old").code == 0


@pytest.mark.parametrize(
    ("old", "name", "renamed"),
    [
        (ROUTER, "text", "message"),
        (ROUTER.replace("text: str", 'text: str = ""'), "text", "message"),
        (ROUTER, "label", "team"),
    ],
    ids=["an input", "an input with a default", "an output"],
)
def test_a_renamed_column_is_still_compared(gate, change, old, name, renamed):
    new, cases = old.replace(name, renamed), TICKETS.replace(name, renamed)
    change(old, new, cases)
    assert gate("against=old").code == 0
    change(old, new.replace("refund", "zebra"), cases)
    done = gate("against=old")
    assert (done.code, "score went from 0.75 to 0.5" in done.out) == (1, True)


def test_each_version_reads_the_cases_as_it_declares_them(gate, change):
    as_text = 'tree t(n: int) -> m\n  symbol m: str\n  set m = "0"\n'
    change("tree t(n: int) -> m\n  symbol m: int\n  set m = n\n", as_text, NUMBERS)
    assert "score went from 1 to 0.01" in gate("against=old").out
    change(ROUTER, ROUTER.replace('| "other"', '| "other" | "sales"'), TICKETS + "buy,sales\n")
    assert gate("against=old").code == 0


@pytest.mark.parametrize(
    "old",
    ["not a spec", ROUTER.replace("mentions", "gone"), ROUTER.replace("text: str", "text: str, more: int")],
    ids=["unreadable", "a leaf is gone", "an input is gone"],
)
def test_an_old_spec_that_cannot_be_scored_is_no_excuse(gate, change, old):
    change(old, ROUTER, TICKETS)
    done = gate("against=old")
    assert (done.code, "cannot be compared" in done.out) == (1, True)


def test_a_spec_with_every_case_right_is_no_worse_than_any(gate, change):
    change(ROUTER.replace("mentions", "gone"), ROUTER, TICKETS.replace("invoice", "refund"))
    assert gate("against=old").code == 0


@pytest.mark.parametrize("stranger", [None, NEARLY_RIGHT], ids=["empty", "another project"])
def test_the_wrong_folder_is_not_a_pass(gate, change, bth, stranger):
    change(ROUTER, ROUTER, TICKETS)
    Path("old/a.bt").unlink()
    if stranger:
        bth.write("old/other.bt", stranger)
    done = gate("against=old")
    assert (done.code != 0, "holds no old version" in done.out) == (True, True)


@pytest.mark.parametrize("against", ["old", "HEAD"])
def test_only_a_new_spec_is_exempt(gate, change, bth, against):
    change(ROUTER, ROUTER, TICKETS)
    assert bth.shell(COMMIT).code == 0
    bth.write("specs/sub/new.bt", NEARLY_RIGHT)
    assert gate(f"against={against}").code == 0
    Path("specs/a.bt").unlink()
    Path("specs/a.cases.csv").rename("specs/sub/b.cases.csv")
    bth.write("specs/sub/b.bt", 'tree sort(text: str) -> label\n  set label = "other"\n')
    done = gate(f"against={against}")
    assert (done.code, "score went from 0.75 to 0.5" in done.out) == (1, True)


def test_a_file_that_git_ignores_is_not_taken_for_new(gate, change, bth):
    change(ROUTER, ROUTER, TICKETS)
    bth.write(".gitignore", "*.bt\n")
    assert bth.shell(COMMIT).code == 0
    done = gate("against=HEAD")
    assert (done.code, "git ignores this file" in done.out) == (1, True)


@pytest.fixture
def record(bth):
    """Records as docs/ci.md says, and gives the options that replay it."""

    def run(*words, script=sorts_rightly):
        with ModelServer(script) as server:
            bth("score", "specs", "--model=tiny", f"--base-url={server.url}", "--record=calls.sqlite", *words)
        return "model=tiny", "replay=calls.sqlite"

    return run


def test_a_cost_is_a_gate(gate, change, record):
    change(ASK, ASK.replace("Sort:", "Please, if you would be so kind, sort this:"), TICKETS)
    replay = record("--against=old")
    assert gate(*replay, "against=old").code == 0
    done = gate(*replay, "against=old", "minimize=tokens")
    assert (done.code, "tokens went from" in done.out) == (1, True)
    assert gate(*replay, "limit=tokens=100").code == 0
    assert "is over the limit of 10" in gate(*replay, "limit=tokens=10").out


def test_a_saving_makes_up_for_no_loss(gate, change, record):
    change(ASK, ROUTER, TICKETS)
    done = gate(*record("--against=old"), "against=old", "minimize=tokens")
    assert (done.code, "score went from 1 to 0.75" in done.out) == (1, True)


def test_size_is_a_cost_with_or_without_cases(gate, change):
    change(ROUTER, ROUTER.replace("      set label", "      check true\n      set label"), TICKETS)
    assert "size went from 5 to 6" in gate("against=old", "minimize=size").out
    Path("specs/a.cases.csv").unlink()
    assert "size at 6 is over the limit of 5" in gate("limit=size=5").out
    assert "tokens cannot be measured" in gate("limit=tokens=5").out


@pytest.mark.parametrize("words", [["--against=old"], []], ids=["both recorded", "only the new one"])
def test_a_prompt_changes_and_a_case_is_added(gate, change, record, words):
    change(ASK, ASK, TICKETS)
    record()
    change(ASK, ASK.replace("Sort", "Route"), TICKETS + "refund me,billing\n")
    assert gate(*record(*words), "against=old").code == 0


def test_what_the_recording_lacks_never_counts_against_the_old_spec(gate, change, record):
    change(ASK, ASK.replace("Sort", "Route"), TICKETS)
    done = gate(*record(script="other"), "against=old")
    assert (done.code, "--record together with --against" in done.out) == (1, True)


@pytest.mark.parametrize("options", [["min=0.5"], []], ids=["a bar", "each case"])
def test_a_handler_cannot_hide_what_the_recording_lacks(gate, change, record, options):
    guarded = ASK.replace("  action", "  try\n    action") + '    set label = "other"\n'
    change(guarded, guarded, "text,label\nhello,other\n")
    replay = record()
    assert gate(*replay, *options).code == 0
    change(guarded, guarded.replace("Sort", "Route"), "text,label\nhello,other\n")
    done = gate(*replay, *options)
    assert (done.code, "record again" in done.out) == (1, True)


def test_a_judge_with_its_own_model_is_replayed(gate, change, record, bth):
    change(ASK, ASK, TICKETS)
    with ModelServer("1") as judge:
        bth.write("judge.py", JUDGE.replace("URL", judge.url))
        replay = record("--evaluate=judge.py")
        assert gate(*replay, "evaluate=judge.py", "min=1").code == 0
        bth.edit("changed.py", "Is this", "Was this", "judge.py")
        done = gate(*replay, "evaluate=changed.py", "min=0")
    assert (done.code, "record again" in done.out, len(judge.calls)) == (1, True, 4)


def test_a_judge_with_its_own_model_is_within_the_budget(bth):
    bth.write("many.csv", "text,label\n" + "".join(f"{'hello ' * 100}{n},other\n" for n in range(40)))
    with ModelServer("1") as judge:
        bth.write("judge.py", JUDGE.replace("URL", judge.url))
        done = bth("score", "router.bt", "--cases=many.csv", "--evaluate=judge.py", "--tokens=2000")
    assert (done.code, "budget of 2,000" in done.err) == (1, True)
    assert 0 < judge.tokens <= 2000


def test_a_distilled_spec_is_compared_with_its_old_files_and_checked_for_drift(bth, monkeypatch):
    def log(cases):
        bth.write("specs/a.cases.jsonl", "".join(json.dumps(case) + "\n" for case in cases))

    asking = 'tree t(text: str) -> team\n  symbol team: "billing" | "shipping" | "account"\n'
    result = distill(asking + '  action llm("{text}") -> team\n', tickets(600), 0.9)
    result.save("specs/a.bt")
    bth.edit("specs/a.bt", 'action llm("{text}") -> team', 'set team = "billing"', "specs/a.bt")
    assert bth.shell(COMMIT).code == 0
    monkeypatch.setenv("BTH_CACHE", "another machine")
    log(tickets(100, seed=1))
    done = bth("score", "specs")
    assert (done.code, "0.9 was certified" in done.out) == (0, True)
    log(case | {"team": "account"} for case in tickets(100, seed=1))
    done = bth("score", "specs")
    assert (done.code, "has drifted" in done.out) == (1, True)
    log(tickets(100, seed=1))
    (model,) = Path("specs").glob("*.model")
    assert "would overwrite" in bth("score", "specs", "--junit", model).err
    model.unlink()
    assert f"the fitted file {model.name} is missing" in bth("score", "specs").out
    bth.write("specs/a.bt", asking + '  set team = "billing"\n')
    assert "worse than HEAD:specs/a.bt" in bth("score", "specs", "--against=HEAD").out


def test_a_stale_recording_fails_its_spec_and_hides_no_other(bth, change, record):
    change(ASK, ASK, TICKETS)
    replay = [f"--{option}" for option in record()]
    bth.write("specs/a.bt", ASK.replace("Sort", "Route"))
    bth.write("specs/b.bt", ROUTER)
    done = bth("score", "specs", *replay, "--json")
    assert (done.code, [json.loads(line)["passed"] for line in done.out.splitlines()]) == (1, [False, True])


@pytest.mark.parametrize("has_git", [True, False])
def test_annotations_name_files_from_the_top_of_the_repository(bth, change, monkeypatch, has_git):
    change(ROUTER, ROUTER, TICKETS)
    if has_git:
        assert bth.shell(COMMIT).code == 0
    else:
        monkeypatch.setenv("GITHUB_WORKSPACE", str(Path.cwd()))
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.chdir("specs")
    for spec in ["a.bt", "../specs", Path("a.bt").absolute()]:
        assert "::error file=specs/a.bt," in bth("score", spec, "--min", 1, "--github").out


@pytest.mark.parametrize(
    "source", ["specs/a.bt", "specs/a.cases.csv", "old/a.bt", "losses.py", "leaves.py", "calls.sqlite"]
)
def test_no_output_overwrites_an_input(bth, change, source):
    change(NEARLY_RIGHT, NEARLY_RIGHT, NUMBERS)
    bth.write("leaves.py", "from bt_harness import Library\nlibrary = Library()\n")
    bth.write("calls.sqlite", "")
    Path("soft").symlink_to(source)
    Path("hard").hardlink_to(source)
    before = Path(source).read_bytes()
    words = ["score", "specs", "--against=old", "--evaluate=losses.py:loss", "--library=leaves"]
    for spelling in [source, Path(source).absolute(), f"nowhere/../{source}", "soft", "hard"]:
        done = bth(*words, "--model=tiny", "--replay=calls.sqlite", "--junit", spelling)
        assert (done.code, done.out, "would overwrite" in done.err) == (2, "", True)
    assert Path(source).read_bytes() == before


def test_outputs_are_checked_before_the_work(bth):
    words = ["score", "router.bt", "--cases=tickets.csv"]
    assert "would overwrite" in bth(*words, "--summary=./tickets.csv").err
    assert "both name" in bth(*words, "--junit=out", "--summary=./out").err
    assert bth(*words, "--junit=router.bt/out")[:2] == (2, "")
    assert bth(*words, "--junit=/dev/null", "--summary=/dev/null").code == 0
    shutil.copy("tickets.csv", "out")
    assert bth(*words, "--junit=out").code == 0
