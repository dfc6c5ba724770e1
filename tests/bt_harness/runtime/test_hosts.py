"""Waiting: async leaves, timers and blocked leaves, from scripts, trio, asyncio and py_trees."""

import asyncio
import signal
import subprocess
import sys
import threading

import py_trees
import pytest
import trio

from bt_harness import Harness, Library, Middleware, Status
from bt_harness.runtime.loops import shared_loop

SUCCESS, FAILURE, RUNNING = Status.SUCCESS, Status.FAILURE, Status.RUNNING


@pytest.fixture
def log():
    return []


@pytest.fixture
def library(log):
    library = Library()

    @library.action
    async def nap(seconds: float) -> float:
        log.append(f"start {seconds}")
        try:
            await trio.sleep(seconds)
        except trio.Cancelled:
            with trio.CancelScope(shield=True):
                await trio.sleep(0.001)
            log.append(f"cancelled {seconds}")
            raise
        return seconds

    @library.action
    async def aio(value: int) -> int:
        async with asyncio.timeout(60):
            await asyncio.sleep(0)
        return value + 1

    return library


def in_asyncio(function):
    async def main():
        return function()

    return asyncio.run(main())


def in_trio(function):
    async def main():
        return function()

    return trio.run(main)


def by_ticks(harness):
    with harness.start() as run:
        while run.tick() is RUNNING:
            pass
        return run


HOSTS = {
    "script": lambda harness: harness.run(),
    "blocking in asyncio": lambda harness: in_asyncio(harness.run),
    "blocking in trio": lambda harness: in_trio(harness.run),
    "trio": lambda harness: trio.run(harness.arun),
    "asyncio": lambda harness: asyncio.run(harness.arun()),
    "ticks": by_ticks,
}


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("host", HOSTS)
def test_both_kinds_of_async_leaf_run_in_every_host(library, log, host, fuse):
    spec = """
    tree t -> a, b
      sequence
        action aio(1) -> b
        parallel(need=1)
          action nap(99)
          action nap(0.001) -> a
        action aio(b) -> b
    """
    result = HOSTS[host](Harness(spec, library, fuse=fuse))
    assert (result.status, result.outputs) == (SUCCESS, {"a": 0.001, "b": 3})
    assert log.count("cancelled 99") == 1


async def test_parallel_and_each_wait_at_once_and_sleep_in_between(library, autojump_clock):
    class CountTicks(Middleware):
        ticks = 0

        def around_run(self, tree, symbols, proceed):
            for waiting in proceed():
                self.ticks += 1
                yield waiting
            return True

    spec = """
    tree t -> all
      symbol one: float
      parallel
        action nap(30)
        each x in [20, 10, 5] (concurrency=2) -> all
          action nap(x) -> one
    """
    counter = CountTicks()
    result = await Harness(spec, library, middleware=[counter]).arun()
    assert (result.outputs, trio.current_time()) == ({"all": [20, 10, 5]}, 30)
    assert counter.ticks <= 5


async def test_retry_tries_again_after_a_timeout(library, log, autojump_clock):
    spec = "tree t\n retry(times=2, delay=3)\n  timeout(seconds=5)\n   action nap(60)"
    result = await Harness(spec, library).arun()
    assert (result.outcome, result.error.code) == ("failure", "timeout")
    assert log == ["start 60", "cancelled 60"] * 2
    assert trio.current_time() == pytest.approx(13, abs=0.01)


async def test_cancelling_arun_cleans_up_each_leaf_once(library, log, autojump_clock):
    with trio.move_on_after(1):
        await Harness("tree t\n parallel\n  action nap(5)\n  action nap(6)", library).arun()
    assert sorted(log) == ["cancelled 5", "cancelled 6", "start 5", "start 6"]


@pytest.mark.parametrize("guard", ["late", "late_async"])
async def test_a_preempted_async_leaf_has_cleaned_up_before_the_next_starts(
    library, log, autojump_clock, guard
):
    library.condition(lambda: trio.current_time() > 1, name="late")

    @library.condition
    async def late_async() -> bool:
        await trio.sleep(0.1)
        return trio.current_time() > 1

    spec = f"""
    tree t
      selector(reactive=true)
        sequence
          condition {guard}
          action nap(2)
        action nap(9)
    """
    assert (await Harness(spec, library).arun()).status is SUCCESS
    assert log == ["start 9", "cancelled 9", "start 2"]


@pytest.mark.parametrize("host", HOSTS)
def test_a_timeout_abandons_a_blocked_leaf_and_discards_its_writes(library, log, host):
    release, returned = threading.Event(), threading.Event()

    @library.action
    def stuck() -> str:
        release.wait(30)
        returned.set()
        return "late"

    library.action(lambda: log.append("went on"), name="after")
    library.action(lambda: release.set() or returned.wait(30), name="free")
    spec = """
    tree t -> out
      selector
        timeout(seconds=0.02)
          sequence
            action stuck -> out
            action after
        sequence
          set out = "fallback"
          action free
          action nap(0.02)
    """
    assert HOSTS[host](Harness(spec, library)).outputs == {"out": "fallback"}
    assert "went on" not in log


def test_synchronous_specs_run_on_the_calling_thread_without_trio():
    program = """if True:
        import sys, threading, bt_harness
        library = bt_harness.Library()
        library.condition(lambda: threading.current_thread() is threading.main_thread(), name="here")
        assert bt_harness.Harness("tree t\\n condition here", library).run().outcome == "success"
        assert not {"trio", "openai", "pydantic", "numpy"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("waiting", ["await trio.sleep(60)", "await asyncio.sleep(60)"])
def test_ctrl_c_halts_leaves(waiting):
    program = f"""if True:
        import asyncio, signal, trio, bt_harness
        signal.signal(signal.SIGINT, signal.default_int_handler)
        library = bt_harness.Library()
        @library.action
        async def wait():
            try:
                print("ready", flush=True)
                {waiting}
            finally:
                print("async")
        @library.action
        def walk():
            try:
                while True:
                    yield
            finally:
                print("generator")
        try:
            spec = "tree t\\n parallel\\n  action walk\\n  action wait"
            bt_harness.Harness(spec, library, tick_period=9).run()
        except KeyboardInterrupt:
            print("interrupted")
    """
    with subprocess.Popen([sys.executable, "-c", program], stdout=-1, stderr=-1, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGINT)
        out, errors = process.communicate(timeout=30)
    assert (sorted(out.split()), errors) == (["async", "generator", "interrupted"], "")


class Counter(py_trees.behaviour.Behaviour):
    log = None

    def __init__(self, name, limit: int):
        super().__init__(name)
        self.limit, self.entries = limit, 0

    def initialise(self):
        self.ticks, self.entries = 0, self.entries + 1

    def update(self):
        self.ticks += 1
        return SUCCESS if self.ticks >= self.limit else RUNNING

    def terminate(self, new_status):
        self.log.append((self.entries, new_status))

    def shutdown(self):
        self.log.append("shutdown")


PATROL = """
tree t
  sequence patrol
    selector look
      check false
      check true
    action Counter(limit=2)
"""


@pytest.fixture
def patrol(library, log, monkeypatch):
    monkeypatch.setattr(Counter, "log", log)
    library.action(Counter)
    return lambda **options: Harness(PATROL, library, **options)


def test_a_behaviour_subclass_is_a_leaf_with_py_trees_lifecycle(patrol, log):
    with patrol().start() as run:
        assert [run.tick() for _ in range(3)] == [RUNNING, SUCCESS, RUNNING]
    assert log == [(1, SUCCESS), (2, Status.INVALID), "shutdown"]


@pytest.mark.parametrize(
    ("fuse", "names"),
    [
        (True, ["look", "Counter", "patrol"]),
        (False, ["check false", "check true", "look", "Counter", "patrol"]),
    ],
)
def test_the_root_works_with_py_trees_display_and_visitors(patrol, fuse, names):
    with patrol(fuse=fuse).start() as run:
        tree, snapshot = py_trees.trees.BehaviourTree(run.root), py_trees.visitors.SnapshotVisitor()
        tree.add_visitor(snapshot)
        tree.tick()
        nodes = list(run.root.iterate())
        assert [node.name for node in nodes] == names
        assert list(snapshot.visited) == [node.id for node in nodes]
        assert (run.root.tip().name, run.root.status) == ("Counter", RUNNING)
        assert "look [✓]" in py_trees.display.unicode_tree(run.root, show_status=True).replace("\x1b", "")
        assert "Counter" in py_trees.display.dot_tree(run.root).to_string()


def test_the_root_is_a_child_that_a_hand_built_tree_can_halt(patrol, log):
    gate = py_trees.behaviours.StatusQueue("gate", [SUCCESS, FAILURE], SUCCESS)
    with patrol().start() as run:
        parent = py_trees.composites.Sequence("host", memory=False, children=[gate, run.root])
        statuses = [parent.tick_once() or parent.status for _ in range(4)]
        assert statuses == [RUNNING, FAILURE, RUNNING, SUCCESS]
        assert log == [(1, Status.INVALID), (2, SUCCESS)]


@pytest.mark.parametrize("under_asyncio", [False, True])
def test_awaiting_a_cancelled_task_is_the_leafs_error(under_asyncio):
    library = Library()

    @library.action
    async def await_cancelled():
        task = asyncio.create_task(asyncio.Event().wait())
        task.cancel()
        await task

    harness = Harness("tree t\n action await_cancelled", library)
    result = asyncio.run(harness.arun()) if under_asyncio else harness.run()
    assert "awaited was cancelled" in result.error.message


@pytest.mark.parametrize("loop", [trio, asyncio], ids=["trio", "asyncio"])
def test_stopping_a_run_cleans_up_every_kind_of_leaf_once(patrol, library, log, loop):
    started = threading.Event()

    @library.action(loop=loop.__name__)
    async def listen():
        try:
            started.set()
            await loop.sleep(3600)
        finally:
            log.append("listen")

    @library.action
    def watch():
        try:
            yield
        finally:
            log.append("watch")

    spec = "tree t\n parallel\n  action listen\n  action watch\n  action Counter(limit=9)"
    with Harness(spec, library).start() as run:
        assert run.tick() is RUNNING
        started.wait()
        run.halt()
    assert sorted(map(str, log)) == [str((1, Status.INVALID)), "listen", "shutdown", "watch"]


def test_ctrl_c_just_as_an_async_leaf_starts_halts_it_on_its_own_loop(monkeypatch):
    library, began, threads = Library(), threading.Event(), []

    @library.action
    async def wait():
        try:
            began.set()
            await asyncio.sleep(60)
        finally:
            threads.append(threading.current_thread())

    def interrupted(function):
        call_soon(function)
        if not threads and began.wait(30) and not interrupts:
            interrupts.append(function)
            raise KeyboardInterrupt

    loop, interrupts = shared_loop("asyncio"), []
    call_soon = loop.call_soon
    monkeypatch.setattr(loop, "call_soon", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Harness("tree t\n action wait", library).run()
    assert [thread.name for thread in threads] == ["bth-asyncio"]
