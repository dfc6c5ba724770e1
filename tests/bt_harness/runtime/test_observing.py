import json

import pytest

from bt_harness import ConfigurationError, Harness, Hook, InputError, Library, Middleware, Res, Status
from bt_harness.runtime import Metered
from bt_harness.runtime.state import SKIPPED

SPEC = """
tree t -> out
  parallel(need=1)
    action walk
    sequence
      action pay -> out
      check out == 7
"""


class Till(Metered):
    def __init__(self, usage=None):
        self.usage = usage

    def metered(self, usage):
        return Till(usage)


def harness(**options):
    library = Library()

    @library.action
    def walk():
        yield

    @library.action
    def pay(till: Res[Till]) -> int:
        till.usage.add(tokens=5, usd=0.25)
        return 7

    return Harness(SPEC, library, resources=[Till()], **options)


def test_a_trace_shows_what_each_node_did_and_why_it_was_halted(tmp_path):
    result = harness().run(trace=True)
    assert str(result.trace).splitlines() == [
        "✓ parallel(need=1)  # 5 tokens",
        "  ■ action walk  # the outcome was already certain",
        "  ✓ sequence  # 5 tokens",
        "    ✓ action pay -> out  # out = 7; 5 tokens",
        "    ✓ check out == 7",
    ]
    result.trace.save(tmp_path / "trace.json")
    paid = json.loads((tmp_path / "trace.json").read_text())["spans"][3]
    assert (paid["address"], paid["line"], paid["writes"]) == ([1, 0], 6, {"out": 7})
    assert paid["usage"] == result.usage.to_json() == {"tokens": 5, "usd": 0.25, "calls": 1}
    assert 0 <= paid["start"] <= paid["end"]


def test_hooks_see_runs_and_nodes_and_cannot_change_the_result(caplog):
    seen = []

    class Watch(Hook):
        def on_run_start(self, tree, inputs):
            seen.append(tree)

        def on_node_start(self, span):
            raise RuntimeError("broken hook")

        def on_node_end(self, span):
            seen.append(span.node.kind)

        def on_run_end(self, result):
            seen.append(result.outputs)

    assert harness(hooks=[Watch()]).run().status is Status.SUCCESS
    assert seen == ["t", "action", "check", "sequence", "action", "parallel", {"out": 7}]
    assert "broken hook" in caplog.text


def test_middleware_nests_and_may_answer_for_a_node():
    order = []

    class Named(Middleware):
        def __init__(self, name):
            self.name = name

        def around_run(self, tree, symbols, proceed):
            order.append(self.name)
            return (yield from proceed())

        def around_node(self, node, symbols, proceed):
            if node.name == "pay":
                symbols["out"] = 7
                return True
            return (yield from proceed())

    result = harness(middleware=[Named("inner"), Named("outer")]).run()
    assert (order, result.outputs, result.usage.calls) == (["outer", "inner"], {"out": 7}, 0)


@pytest.mark.parametrize(
    "wrong", [{"hooks": [print]}, {"hooks": Hook()}, {"middleware": [Hook]}, {"model": 3}]
)
def test_wrong_options_are_refused_at_the_door(wrong):
    with pytest.raises(ConfigurationError, match=next(iter(wrong))):
        Harness("tree t\n check true", **wrong)


def test_a_skipped_node_is_not_shown_as_a_success():
    library = Library()

    @library.decorator
    def skip(child):
        return SKIPPED
        yield

    result = Harness("tree t\n invert\n  decorator skip\n   check true", library).run(trace=True)
    assert str(result.trace) == "✗ invert\n  ↷ decorator skip"
    assert 'data-status="skipped"' in result._repr_html_()


def test_a_trace_is_saved_in_a_new_folder_or_says_why_not(tmp_path):
    trace = harness().run(trace=True).trace
    trace.save(tmp_path / "new" / "trace.json")
    with pytest.raises(InputError, match="cannot write"):
        trace.save(tmp_path / "new" / "trace.json" / "below.json")


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("value", "shown"), [(b"\xff", r"b'\xff'"), ({(0, 1): "wall"}, "{(0, 1): 'wall'}"), (CYCLE, "[[[...]]]")]
)
def test_a_trace_is_printed_and_saved_whatever_a_leaf_wrote(value, shown, tmp_path):
    library = Library()
    library.action(lambda: value, name="make")
    trace = Harness("tree t -> x\n action make -> x", library).run(trace=True).trace
    assert str(trace).endswith(f"x = {shown}")
    trace.save(tmp_path / "trace.json")
    assert "x" in json.loads((tmp_path / "trace.json").read_text())["spans"][0]["writes"]


def test_the_errors_of_an_edited_harness_name_the_file_of_its_own_spec(tmp_path):
    (tmp_path / "old.bt").write_text("tree t(x: int)\n check x > 0")
    (tmp_path / "new.bt").write_text("tree t(x: int)\n check 1 / x > 0")
    result = Harness(tmp_path / "old.bt").edited(tmp_path / "new.bt").run({"x": 0})
    assert result.error.context["file"] == str(tmp_path / "new.bt")
