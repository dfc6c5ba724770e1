import pytest

from bt_harness import Harness, Library, Port, Status
from bt_harness.interop.btcpp import export_xml, import_xml
from tests.bt_harness.interop.reference import trees as reference


def harness(body, library=None, rest=""):
    xml = f'<root BTCPP_format="4"><BehaviorTree ID="Main">{body}</BehaviorTree>{rest}</root>'
    return Harness(str(import_xml(xml).spec), library)


def test_trees_tick_as_they_did_in_behaviortree_cpp():
    recorded = reference.RECORDED.read_text().splitlines()
    assert len(recorded) == 150
    for seed, events in enumerate(recorded):
        spec = import_xml(reference.RandomTree(seed).document(), library=reference.library).spec
        assert reference.events_of(spec) == events, seed


@pytest.mark.parametrize(
    ("body", "statuses"),
    [
        ('<Sleep msec="250"/>', "RRRS"),
        ('<Sleep msec="0"/>', "S"),
        ('<Delay delay_msec="200"><AlwaysFailure/></Delay>', "RRF"),
        ('<Timeout msec="200"><Sleep msec="900"/></Timeout>', "RRF"),
        ('<Timeout msec="900"><Sleep msec="200"/></Timeout>', "RRS"),
        ('<Timeout msec="0"><Sleep msec="300"/></Timeout>', "RRRS"),
    ],
)
def test_timers_follow_the_simulators_clock(body, statuses):
    with harness(body).start() as run:
        assert "".join(run.tick(dt=0.1).name[0] for _ in statuses) == statuses


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("x := 'a' + 'b' .. 1 .. 2.5", "ab12.500000"),
        ("x := 7 / 2", 3.5),
        ("x := 0x0F & ~1", 14),
        ("x := 1; x *= 3; x /= 2", 1.5),
        ("x := 0.1 + 0.2 == 0.3 && 'b' > 'a' && '2' == 2", True),
        ("x := 'a'; x += 'b'", "ab"),
        ("x := 1; x = '5'", 5),
    ],
)
def test_scripts(code, value):
    assert harness(f"<Script code='{code.replace(chr(39), '&apos;')}'/>").run().outputs["x"] == value


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1", "'x', which has not been set"),
        ("x := 'a' * 2", "needs a number"),
        ("x := ~(1 / 0)", "whole numbers"),
    ],
)
def test_a_scripts_fault_is_an_error_of_its_node(code, message):
    result = harness(f'<Script code="{code}"/>').run()
    assert (result.outcome, message in str(result.error)) == ("error", True)


def test_loops_do_not_wait_for_the_tick_period():
    body = (
        '<Sequence><Script code="n := 0"/><Repeat num_cycles="50"><Script code="n += 1"/></Repeat></Sequence>'
    )
    assert Harness(harness(body).spec, tick_period=1000).run().outputs == {"n": 50}


def test_unset_entries_and_typed_queues():
    body = """<Sequence>
      <SetBlackboard output_key="seen" value="start"/>
      <LoopString queue="{names}" value="{name}"><Script code="seen += name"/></LoopString>
      <UnsetBlackboard key="name"/>
    </Sequence>"""
    assert harness(body).run({"names": ["1", "b"]}).outputs == {"seen": "start1b", "name": None}


def test_the_library_corrects_kinds_that_were_guessed():
    library = Library()

    @library.condition
    def IsLow(level: float) -> bool:
        return level < 0.2

    @library.composite
    def Last(children):
        return (yield from children[-1]())

    guessed = harness('<Last><IsLow level="{battery}"/></Last>', library)
    assert [guessed.run({"battery": level}).outcome for level in (0.1, 0.9)] == ["success", "failure"]


def test_a_running_subtree_shares_its_entries_with_the_caller():
    library = Library()

    @library.action
    def Follow(target: Port[int], at: Port[int]):
        while True:
            at.set(target.get())
            yield

    subtree = '<BehaviorTree ID="Go"><Follow target="{to}" at="{where}"/></BehaviorTree>'
    with harness('<SubTree ID="Go" to="{goal}" where="{pose}"/>', library, subtree).start() as run:
        for goal in (1, 2):
            assert run.tick(inputs={"goal": goal}) is Status.RUNNING
            assert run.outputs["pose"] == goal


def test_each_use_of_a_subtree_has_its_own_memory_and_defaults():
    rest = """<BehaviorTree ID="Once"><RunOnce><Script code="total += step"/></RunOnce></BehaviorTree>
    <TreeNodesModel><SubTree ID="Once"><input_port name="step" default="10"/></SubTree></TreeNodesModel>"""
    uses = '<SubTree ID="Once" total="{n}"/><SubTree ID="Once" total="{n}" step="1"/><AlwaysSuccess/>'
    twice = harness(f'<Repeat num_cycles="2"><Sequence>{uses}</Sequence></Repeat>', rest=rest)
    assert [twice.run({"n": 0}).outputs for _ in range(2)] == [{"n": 11}] * 2


NATIVE = """
tree main(n: int, word: str) -> out
  symbol out: int = 1
  symbol more: int = 0
  sequence
    switch word
      case "it"
        set out = 2
      default
        optional
          check word and not n in [1, 2]
    branch
      loop(max=3, until=out > n)
        sequence
          check n != 5
          set out = out * 2
      call add(a=out) -> more
      set more = -1
    parallel(need=1)
      check n < 2
      timeout(seconds=9)
        retry(times=2, delay=0)
          check n > 3
    set out = out + more

tree add(a: int, b: int = 100) -> sum
  set sum = a + b
"""


def test_an_exported_spec_does_what_the_spec_did():
    xml, notes = export_xml(NATIVE)
    before, after = Harness(NATIVE), Harness(import_xml(xml).spec)
    for inputs in ({"n": n, "word": word} for n in (0, 2, 4, 5, 99) for word in ("it", "")):
        expected, result = before.run(inputs), after.run(inputs)
        assert (result.outcome, result.outputs["out"]) == (expected.outcome, expected.outputs["out"])
    assert [note.split(": ")[0] for note in notes] == ["<spec>:17", "<spec>:22"]


def test_a_test_for_null_is_exported():
    spec = Harness("tree t(n: int = null)\n  check n == null or n > 1")
    exported = Harness(import_xml(export_xml(spec.spec).xml).spec)
    assert [exported.run({"n": n}).outcome for n in (None, 1, 2)] == ["success", "failure", "success"]


def test_setting_null_is_exported():
    exported = Harness(import_xml(export_xml("tree t(x) -> x\n  set x = null").xml).spec)
    assert exported.run({"x": 1}).outputs == {"x": None}
