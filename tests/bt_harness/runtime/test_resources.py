import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Protocol
from unittest.mock import Mock

import pytest
import trio

from bt_harness import ConfigurationError, Harness, Library, Res, ResourceError


class World:
    def __init__(self, name="made"):
        self.name = name


SPEC = "tree t -> name\n sequence\n  action begin\n  action look -> name"


@pytest.fixture
def log():
    return []


@pytest.fixture
def library(log):
    library = Library()
    library.action(lambda: log.append("ran"), name="begin")

    @library.action
    def look(world: Res[World]) -> str:
        return world.name

    return library


def test_the_nearest_scope_supplies_a_resource(library):
    library.resource(World)
    harness = Harness(SPEC, library, resources=[World("harness")])
    session = harness.session([World("session")])
    results = [
        Harness(SPEC, library).run(),
        harness.run(),
        session.run(),
        session.run(resources=[World("run")]),
    ]
    assert [result.outputs["name"] for result in results] == ["made", "harness", "session", "run"]


def test_the_first_fitting_resource_is_taken_on_every_run(library):
    class Moon(World): ...

    harness, mock = Harness(SPEC, library), Mock(spec=World)
    mock.name = "mock"
    orders = [[Moon("a"), World("b")], [World("c"), Moon("d")], [1, Moon("e")], [mock, World("f")]] * 2
    assert [harness.run(resources=given).outputs["name"] for given in orders] == ["a", "c", "e", "mock"] * 2


def test_a_missing_resource_is_reported_before_any_leaf_runs(library, log):
    with pytest.raises(ResourceError, match="look needs a World"):
        Harness(SPEC, library).run()
    assert log == []


@pytest.mark.parametrize(("scope", "opened"), [("run", 4), ("session", 2), ("harness", 1)])
def test_a_factory_is_opened_and_closed_for_its_scope(library, log, scope, opened):
    @library.resource(scope=scope)
    def world() -> Iterator[World]:
        log.append("open")
        yield World()
        log.append("close")

    with Harness(SPEC, library) as harness:
        for _ in range(2):
            with harness.session() as session:
                session.run(), session.run()
    assert [entry for entry in log if entry != "ran"] == ["open", "close"] * opened


def test_a_given_context_manager_sees_the_runs_error(library, log):
    @contextlib.contextmanager
    def transaction():
        try:
            yield object.__new__(World)
        except Exception as error:
            log.append(error.code)
            raise

    assert Harness(SPEC, library).run(resources=[transaction()]).outcome == "error"
    assert log == ["ran", "leaf_error"]


@pytest.mark.parametrize("how", ["run", "trio", "asyncio"])
def test_an_async_resource_shares_a_loop_with_its_leaves(library, log, how):
    @library.resource
    async def world() -> AsyncIterator[World]:
        yield World(asyncio.get_running_loop())
        log.append("closed")

    @library.condition
    async def same_loop(world: Res[World]) -> bool:
        return world.name is asyncio.get_running_loop()

    harness = Harness("tree t\n condition same_loop", library)
    ways = {
        "run": harness.run,
        "trio": lambda: trio.run(harness.arun),
        "asyncio": lambda: asyncio.run(harness.arun()),
    }
    assert (ways[how]().outcome, log) == ("success", ["closed"])


def test_factories_take_resources_and_protocols_match_by_shape(library):
    class Named(Protocol):
        def upper(self): ...

    @library.resource
    def world(source: Res[Named]) -> World:
        return World(source.upper())

    assert Harness(SPEC, library).run(resources=["abc"]).outputs == {"name": "ABC"}


def test_a_factory_that_raises_is_the_runs_error(library, log):
    @library.resource
    def world() -> World:
        raise ConnectionError("refused")

    error = Harness(SPEC, library).run().error
    assert ("refused" in error.message, error.retryable, log) == (True, True, [])


def test_annotations_may_be_strings_that_name_local_classes():
    class Local: ...

    library = Library(builtins=False)

    @library.condition
    def has(thing: "Res[Local]") -> bool:
        return isinstance(thing, Local)

    assert Harness("tree t\n condition has", library).run(resources=[Local()]).outcome == "success"


def test_a_name_is_taken_once_except_from_a_built_in(library):
    library.condition(lambda: True, name="mentions")
    assert Harness("tree t\n condition mentions", library).run().outcome == "success"
    with pytest.raises(ConfigurationError, match="already has a leaf named mentions"):
        library.condition(lambda: False, name="mentions")
