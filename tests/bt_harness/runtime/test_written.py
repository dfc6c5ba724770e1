import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import cloudpickle
import psutil
import pydantic
import pytest
import trio

from bt_harness import Harness, InputError, Library, NodeError, Status, create_bt_harness_tool, parse_bt_spec
from bt_harness.runtime import call_function, sandbox
from bt_harness.spec.subset import BUILTINS, MODULES

DUE = r"""
def days_in(text: str, most: int = 365) -> int | None:
    import re
    found = re.search(r"(\d+) days", text)
    return at_most(int(found[1]), most) if found else None

def at_most(number: int, most: int) -> int:
    print("comparing", number)
    return min(number, 3650 // (3650 // most))

tree due(text: str, most: int = 365) -> days
  symbol days: int
  selector
    action days_in(text, most) -> days
    set days = -1
"""
SPIN = """
def spin(forever: bool) -> int:
    while forever:
        pass
    return 1

tree t(forever: bool) -> n
"""


def run(body, library=None, parameters="", returns="Any", **inputs):
    call = f"action f({', '.join(inputs)}) -> out"
    spec = f"def f({parameters}) -> {returns}:\n  {body}\ntree t({', '.join(inputs)}) -> out\n {call}"
    return Harness(spec, library).run(inputs)


def busy_interpreter():
    """The interpreter that is running a function, once there is one."""
    seconds_at_first = {}
    for _ in range(200):
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                seconds = child.cpu_times().user
                if child.name() == "monty" and seconds > seconds_at_first.setdefault(child, seconds) + 0.02:
                    return child
        time.sleep(0.03)
    raise AssertionError("no function is running")


@pytest.fixture
def soon(monkeypatch):
    monkeypatch.setitem(sandbox._LIMITS, "max_feed_duration_secs", 0.1)


@pytest.fixture
def never(monkeypatch):
    monkeypatch.setitem(sandbox._LIMITS, "max_feed_duration_secs", 20)


@pytest.mark.parametrize("fuse", [True, False])
def test_a_function_is_a_leaf_that_fails_by_returning_none(fuse):
    harness = Harness(DUE, fuse=fuse)
    assert harness.run({"text": "in 30 days"}).outputs == {"days": 30}
    assert harness.run({"text": "in 900 days", "most": 10}).outputs == {"days": 10}
    assert harness.run({"text": "soon"}).outputs == {"days": -1}


def test_a_function_that_returns_bool_is_a_condition_or_an_action():
    harness = Harness(
        "def has_digit(text: str) -> bool:\n  import re\n  return re.search(r'\\d', text)\n"
        "def is_empty(text: str) -> bool: return not text\n"
        "tree t(text: str) -> empty\n sequence\n  action is_empty(text) -> empty\n  condition has_digit(text)"
    )
    results = [harness.run({"text": text}) for text in ("a1", "")]
    assert [(r.outcome, r.outputs["empty"]) for r in results] == [("success", False), ("failure", True)]


def test_an_error_names_the_node_and_the_line_inside_the_function():
    result = Harness(parse_bt_spec(DUE, "due.bt")).run({"text": "3 days", "most": 0}, trace=True)
    assert str(result.error).startswith(
        "due.bt:14:5: in tree due, `action days_in(text, most) -> days`: due.bt:9: in function at_most, "
        "`return min(number, 3650 // (3650 // most))`: ZeroDivisionError"
    )
    assert (result.error.code, result.error.context["function_line"]) == ("leaf_error", 9)
    assert "· comparing 3" in str(result.trace)


def test_a_result_is_held_to_its_annotation():
    assert "the result must be int, not 'a'" in str(run("return 'a'", returns="int").error)
    assert "the result must be int, not None" in str(run("pass", returns="int").error)
    assert run("return (1, 2)", returns="list[float]").outputs == {"out": [1.0, 2.0]}


def test_records_go_in_and_come_out_as_dicts():
    library = Library()

    @library.type
    class Order(pydantic.BaseModel):
        total: float

    result = run(
        "return {'total': 2 * order['total']}", library, "order: Order", "Order", order=Order(total=2)
    )
    assert result.outputs == {"out": Order(total=4)}


def test_functions_call_pure_leaves_with_checked_arguments():
    library = Library()

    @library.action(pure=True)
    def rate(tier: Literal["gold", "none"], *, scale: int = 2) -> float | Status:
        return 0.25 * scale if tier == "gold" else Status.FAILURE

    body = "return [rate('gold'), rate('gold', scale=4), rate('none'), mentions('A cat', 'cat')]"
    assert run(body, library).outputs == {"out": [0.5, 1.0, None, True]}
    assert "'tier' must be" in str(run("return rate('tin')", library).error)
    assert "do not fit rate(" in str(run("return rate()", library).error)


def test_each_file_calls_its_own_functions():
    library = Library()
    library.add_spec("def f() -> int: return 1\ntree other -> n\n action f -> n")
    spec = "def f() -> int: return 2\ntree t -> a, b\n sequence\n  call other -> a\n  action f -> b"
    assert Harness(spec, library).run().outputs == {"a": 1, "b": 2}


def test_an_edited_or_pickled_harness_runs_its_own_functions():
    harness = Harness(DUE)
    assert harness.run({"text": "5 days"}).outputs == {"days": 5}
    edited = harness.edited(DUE.replace("int(found[1])", "7 * int(found[1])"))
    copied = cloudpickle.loads(cloudpickle.dumps(edited.blueprint()))(None)
    assert copied.run({"text": "5 days"}).outputs == edited.run({"text": "5 days"}).outputs == {"days": 35}


def test_a_function_can_be_called_on_given_values():
    spec, library = parse_bt_spec(DUE), Library()
    assert call_function(spec, "days_in", {"text": "4 days"}, library) == 4
    assert call_function(spec, "days_in", {"text": "soon"}, library) is None
    with pytest.raises(NodeError, match="<spec>:9: in function at_most"):
        call_function(spec, "at_most", {"number": 1, "most": 0}, library)
    with pytest.raises(InputError, match="'text' must be str"):
        call_function(spec, "days_in", {"text": 4}, library)


def test_all_that_the_checker_allows_is_in_the_sandbox():
    assert run(f"import {', '.join(MODULES)}\n  return len([{', '.join(BUILTINS)}])").error is None


def test_nothing_is_kept_between_calls_and_no_symbol_is_changed():
    spec = (
        "def f(items: list[int], seen: list[int] = []) -> int:\n  seen.append(1)\n  items.append(1)\n"
        "  return len(seen)\n"
        "tree t(items: list[int]) -> n, items\n loop(max=3)\n  action f(items) -> n"
    )
    assert Harness(spec).run({"items": []}).outputs == {"n": 1, "items": []}


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("while True: pass", "time_limit"),
        ("while True: print('a')", "time_limit"),
        ("while True: mentions('a ' * 10_000, 'b')", "time_limit"),
        ("try:\n    while True: pass\n  except BaseException: return 1", "time_limit"),
        ("return len('a' * 10**9)", "memory_limit"),
        ("return f()", "leaf_error"),
        ("raise TimeoutError('late')", "leaf_error"),
        ("x = [1]\n  for _ in range(6): x = [x] * 1000\n  return x", "invalid_value"),
    ],
)
def test_passing_a_limit_is_the_nodes_error_and_the_next_call_works(soon, body, code):
    error = run(body).error
    assert (error.code, error.retryable) == (code, False)
    assert run("return 1").outputs == {"out": 1}


@pytest.mark.parametrize("victim", [lambda process: process, psutil.Process.parent], ids=["below", "above"])
def test_a_killed_process_is_the_nodes_error_and_the_next_call_works(never, victim):
    harness = Harness(SPIN + " action spin(forever) -> n")
    with ThreadPoolExecutor(1) as threads:
        spinning = threads.submit(harness.run, {"forever": True})
        victim(busy_interpreter()).kill()
        assert spinning.result().error.code == "sandbox_crashed"
    assert harness.run({"forever": False}).outputs == {"n": 1}


def has_ended(process):
    for _ in range(1000):
        try:
            if process.status() == "zombie":
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.01)
    return False


def test_cancel_stops_a_function_which_stalls_no_other_call(never):
    tool = create_bt_harness_tool(SPIN + " action spin(forever) -> n")
    tool.sink.write({"type": "TOOL_CALL", "id": "slow", "content": {"forever": True}})
    interpreter = busy_interpreter()
    tool.sink.write({"type": "TOOL_CALL", "id": "quick", "content": {"forever": False}})
    assert next(tool.source)["content"] == {"n": 1}
    tool.sink.write({"type": "CANCEL", "id": "slow"})
    assert next(tool.source)["status"] == "cancelled"
    assert has_ended(interpreter)
    tool.abort()


def test_a_timeout_halts_a_function(never):
    harness = Harness(SPIN + " timeout(seconds=0.05)\n  action spin(forever) -> n")
    assert harness.run({"forever": True}).error.code == "timeout"


def test_ctrl_c_stops_a_function(never):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
    found = []
    threading.Thread(
        target=lambda: (found.append(busy_interpreter()), os.kill(os.getpid(), signal.SIGINT))
    ).start()
    with pytest.raises(KeyboardInterrupt):
        Harness(SPIN + " action spin(forever) -> n").run({"forever": True})
    assert has_ended(found[0])


def test_threads_and_both_event_loops_share_the_sandbox():
    harness = Harness(DUE)
    inputs = [{"text": f"{number} days"} for number in range(40)]
    wanted = [{"days": number} for number in range(40)]

    async def together():
        return await asyncio.gather(*map(harness.arun, inputs))

    with ThreadPoolExecutor(12) as threads:
        assert [result.outputs for result in threads.map(harness.run, inputs)] == wanted
    assert [result.outputs for result in asyncio.run(together())] == wanted
    assert trio.run(harness.arun, inputs[3]).outputs == wanted[3]


def test_a_slow_function_ends_within_its_tick():
    spec = "def f() -> int: return sum(n for n in range(500_000))\ntree t -> n\n action f -> n"
    with Harness(spec).start() as stepped:
        assert stepped.tick() is Status.SUCCESS


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_both_sides_of_a_fork_can_call_functions():
    program = f"""
import os, sys, bt_harness
harness = bt_harness.Harness({DUE!r})
print(harness.run({{"text": "1 days"}}).outputs["days"], flush=True)
if not os.fork():
    print(harness.run({{"text": "2 days"}}).outputs["days"])
    sys.exit()
os.wait()
print(harness.run({{"text": "3 days"}}).outputs["days"])
"""
    ran = subprocess.run(
        [sys.executable, "-X", "dev", "-c", program], capture_output=True, text=True, timeout=60
    )
    assert (ran.stdout.split(), ran.stderr) == (["1", "2", "3"], "")


def unchecked(code):
    """As if the checker had missed it: the sandbox must hold by itself."""
    return sandbox.SandboxCall(code, {}, {}).block()


def test_code_reaches_no_file(tmp_path):
    secret = tmp_path / "secret.py"
    secret.write_text("word = 'swordfish'")
    for code in [
        f"open({str(secret)!r}).read()",
        f"open({str(secret)!r}, 'w').write('gone')",
        f"from pathlib import Path\nPath({str(secret)!r}).read_text()",
        f"import os\nos.listdir({str(tmp_path)!r})",
        f"import os\nos.chdir({str(tmp_path)!r})\nimport secret\nsecret.word",
    ]:
        assert unchecked(code).code == "leaf_error", code
    assert secret.read_text() == "word = 'swordfish'"


def test_code_reaches_no_socket():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        for code in [
            f"import socket\nsocket.create_connection({address!r})",
            f"import asyncio\nawait asyncio.open_connection(*{address!r})",
            f"import urllib.request\nurllib.request.urlopen('http://127.0.0.1:{address[1]}')",
        ]:
            assert unchecked(code).code == "leaf_error", code
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    "code",
    [
        "import os\nos.environ['PATH']",
        "import os\nos.getenv('PATH')",
        "import datetime\ndatetime.datetime.now()",
        "import datetime\ndatetime.date.today()",
        "import time\ntime.monotonic()",
        "import random\nrandom.random()",
        "().__class__.__base__.__subclasses__()",
        "llm('hello')",
    ],
)
def test_code_reaches_no_environment_clock_chance_or_leaf_that_it_was_not_lent(code):
    assert unchecked(code).code == "leaf_error"


def test_no_object_of_the_host_enters_the_sandbox():
    library, called = Library(), []

    @library.action(pure=True)
    def leak() -> object:
        return called.append

    assert "cannot enter the sandbox" in str(run("return x(1)", parameters="x: Any", x=called.append).error)
    assert "it holds a builtin_function_or_method" in str(run("return leak()(1)", library).error)
    assert run("return leak.__globals__", library).error.code == "leaf_error"
    assert not called
