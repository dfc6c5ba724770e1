"""A spec, a library and a model, put together and ready to run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from py_trees.behaviour import Behaviour

from bt_harness.errors import ConfigurationError
from bt_harness.frameworks import watch_frameworks
from bt_harness.library import Library, completed_for, plugins_of
from bt_harness.models import Model
from bt_harness.origin import Origin
from bt_harness.runtime import Hook, Middleware, Recording, Registry, Result, Run
from bt_harness.runtime.log import LoggedRun, open_log
from bt_harness.runtime.loops import checkpoint
from bt_harness.runtime.observing import Follower
from bt_harness.runtime.program import Program, Settings
from bt_harness.runtime.py_trees_tree import py_trees_tree
from bt_harness.runtime.resources import Resources, plainly_supplied
from bt_harness.runtime.run import RECORDED_RUNS
from bt_harness.spec import Spec, load_spec

Inputs = Mapping[str, Any] | None


class Harness:
    """A spec that has been checked against a library, and is ready to run.

    Runs share nothing but the harness's resources, so one harness serves many threads and tasks. Use it in a
    `with` block, or call `close`, if any of its resources must be closed.

    Args:
        spec: A spec's text, the `Path` of its file, or a parsed `Spec`. A string is never read as a path.
        library: The leaves that the spec may call. By default, the built-in ones.
        model: The model that `llm` and every other leaf with a `Res[Model]` gets: a `Model`, or its name.
        resources: Objects that leaves get through `Res[T]` in every run. A context manager among them is
            entered at its first use, and exited by `close`.
        fuse: Whether plain subtrees are compiled into one function each. False is slower, and gives
            `Run.root` a py_trees node for each node of the spec.
        tick_period: Seconds between the ticks of `run` and `arun`, while a generator, a `Behaviour` or a
            reactive guard must be polled.
        hooks: `Hook`s that watch every run.
        middleware: `Middleware` that stands around every run and node, the last outermost.
        origin: What the spec was made from, if `wrap` or an import made it.
        log: A file to which each finished run adds a line of JSON, with its inputs and outputs. `read_cases`
            reads it. Runs that you tick yourself, and those of a search, are not logged.

    Attributes:
        library: The library that the spec was checked against.
        model: The harness's model, or None.
        origin: For a wrapped agent, what a search must keep to so that `unwrap` can carry its result back.

    Raises:
        SpecError: The spec is not valid with this library. The message gives the line.
        InputError: The spec's file cannot be read.
        ConfigurationError: Another argument is of the wrong kind, or `log` cannot be written.
    """

    def __init__(
        self,
        spec: str | Path | Spec,
        library: Registry | None = None,
        model: str | Model | None = None,
        *,
        resources: Sequence[object] = (),
        fuse: bool = True,
        tick_period: float = 0.01,
        hooks: Sequence[Hook] = (),
        middleware: Sequence[Middleware] = (),
        origin: Origin | None = None,
        log: str | Path | None = None,
    ) -> None:
        self.library = Library() if library is None else library
        if not isinstance(self.library, Registry):
            raise ConfigurationError(f"library must be a Library, not {type(library).__name__}")
        if not isinstance(model, str | Model | None):
            raise ConfigurationError(f"model must be a name or a Model, not {type(model).__name__}")
        for option, given, kind in [("hooks", hooks, Hook), ("middleware", middleware, Middleware)]:
            if not isinstance(given, list | tuple) or not all(isinstance(item, kind) for item in given):
                raise ConfigurationError(f"{option} must be a list of {kind.__name__} objects")
        if not tick_period >= 0:
            raise ConfigurationError(f"tick_period is a number of seconds, zero or more, not {tick_period!r}")
        watch_frameworks()
        self.origin = origin
        spec = load_spec(spec)
        self.library = completed_for(spec, self.library)
        self._program = Program(spec, self.library)
        plugins = plugins_of(self.library)
        self.model = plugins.model(model) if isinstance(model, str) else model
        self._from_plugins = plugins.hooks()
        hooks = [*(each for each in self._from_plugins if isinstance(each, Hook)), *hooks]
        middleware = [*(each for each in self._from_plugins if isinstance(each, Middleware)), *middleware]
        self._settings = Settings(fuse, tick_period, tuple(hooks), tuple(middleware))
        self._recording: Recording | None = None
        self._make_run: Callable[..., Run] = Run
        if log is not None:
            self._make_run = partial(LoggedRun, open_log(log))
        self._resources = Resources("harness", resources, self.library.factories, None)
        self._borrowed: tuple[object, ...] = () if self.model is None else (self.model,)

    @property
    def spec(self) -> Spec:
        """The parsed spec."""
        return self._program.spec

    @property
    def needs(self) -> tuple[type, ...]:
        """The types of the resources that the spec's leaves take."""
        return self._program.needed_types

    @property
    def leaves(self) -> frozenset[str]:
        """The names of the leaves that the spec calls, in called trees too."""
        return frozenset(self._program.facts.leaves)

    def check_inputs(self, inputs: Inputs) -> dict[str, Any]:
        """Hold some or all of the entry tree's inputs to their types, without running anything.

        Args:
            inputs: Values by name. A required input may be left out.

        Returns:
            The values in their declared form, such as a record in place of a dict.

        Raises:
            InputError: A name is unknown, or a value does not fit its type.
        """
        checked: dict[str, Any] = {}
        self._program.header.write(checked, {} if inputs is None else inputs)
        return checked

    def run(self, inputs: Inputs = None, resources: Sequence[object] = (), *, trace: bool = False) -> Result:
        """Run the entry tree to its end, on this thread.

        Args:
            inputs: The tree's inputs by name.
            resources: Objects that leaves get through `Res[T]` in this run, ahead of the harness's own.
            trace: Whether to record what each node does, in `Result.trace`.

        Returns:
            How the run ended. A leaf's exception is not raised: it is in `Result.error`.

        Raises:
            InputError: An input is missing, unknown or of the wrong type.
            ResourceError: A leaf needs a resource that nothing supplies.
        """
        return self._new_run(inputs, resources, trace).finish()

    async def arun(
        self, inputs: Inputs = None, resources: Sequence[object] = (), *, trace: bool = False
    ) -> Result:
        """Run the entry tree to its end, under trio or asyncio. Cancelling it halts the running leaves.

        Synchronous leaves are called on the event loop's thread, so one that blocks holds up the loop.

        Args:
            inputs: The tree's inputs by name.
            resources: Objects that leaves get through `Res[T]` in this run, ahead of the harness's own.
            trace: Whether to record what each node does, in `Result.trace`.

        Returns:
            How the run ended. A leaf's exception is not raised: it is in `Result.error`.

        Raises:
            InputError: An input is missing, unknown or of the wrong type.
            ResourceError: A leaf needs a resource that nothing supplies.
        """
        run = self._new_run(inputs, resources, trace)
        await checkpoint()
        return await run.drive()

    def start(self, inputs: Inputs = None, resources: Sequence[object] = (), *, trace: bool = False) -> Run:
        """Begin a run that you tick yourself, as a game or a simulator does.

        Args:
            inputs: The tree's inputs by name. Those that are left out may be given to `Run.tick`.
            resources: Objects that leaves get through `Res[T]` in this run, ahead of the harness's own.
            trace: Whether to record what each node does, in `Run.trace`.

        Returns:
            An open run that has not been ticked. Use it in a `with` block, which closes it.

        Raises:
            InputError: An input is unknown or of the wrong type.
            ResourceError: A resource is missing, or opening one failed.
        """
        return self._new_run(inputs, resources, trace, stepped=True).open()

    def prepare(
        self,
        inputs: Inputs = None,
        resources: Sequence[object] = (),
        *,
        trace: bool = False,
        on_event: Callable[[Any], None] | None = None,
        offload: bool = False,
        follow: Follower | None = None,
    ) -> Run:
        """Make a run without starting it, for a host that needs more control than `run` and `arun` give.

        Args:
            inputs: The tree's inputs by name.
            resources: Objects that leaves get through `Res[T]` in this run, ahead of the harness's own.
            trace: Whether to record what each node does.
            on_event: Called with whatever a leaf passes to `NodeContext.emit`, on that leaf's thread.
            offload: Whether synchronous leaves that are not `pure` go to threads, so that they hold up no
                event loop.
            follow: Stands around each node, inside any middleware. Sessions keep their journal with it.

        Returns:
            A run on which to call `Run.finish` or `Run.drive`, once.

        Raises:
            InputError: An input is missing, unknown or of the wrong type.
            ResourceError: A leaf needs a resource that nothing supplies.
        """
        run = self._new_run(inputs, resources, trace, offload=offload, follow=follow)
        run.send_events_to(on_event)
        return run

    def to_py_trees(self, inputs: Inputs = None, resources: Sequence[object] = ()) -> Behaviour:
        """Build a tree that py_trees itself ticks and draws, of its own composites where it has them.

        A leaf's error is raised from the tick. `BehaviourTree.shutdown` halts the leaves and closes the
        resources.

        Args:
            inputs: The tree's inputs by name.
            resources: Objects that leaves get through `Res[T]`, ahead of the harness's own.

        Returns:
            The root. Its `symbols` is the dict that holds the inputs and outputs.

        Raises:
            InputError: An input is unknown or of the wrong type.
            ResourceError: A resource is missing, or opening one failed.
        """
        run = self.start(inputs, resources)
        return py_trees_tree(run, self.spec.entry.root)

    def session(self, resources: Sequence[object] = ()) -> Self:
        """Begin a scope for resources that outlive one run, such as a user's connection.

        Args:
            resources: Objects that the session's runs share, beside what factories of scope `"session"` make.

        Returns:
            A view of this harness. Closing it closes the session's resources, and not the harness's.

        Raises:
            ResourceError: `resources` is not a list.
        """
        view = self._view()
        view._resources = Resources("session", resources, self.library.factories, self._resources)
        self._record(resources)
        return view

    def edited(self, spec: str | Path | Spec) -> Self:
        """Put another spec in this one's place.

        Subtrees that the two share are not checked or compiled again.

        Args:
            spec: The other spec, as text, a `Path` or a `Spec`.

        Returns:
            A view that shares this harness's library, model, settings and resources.

        Raises:
            SpecError: The spec is not valid with this library.
        """
        watch_frameworks()
        view = self._view()
        view._program = Program(load_spec(spec), self.library, self._program)
        return view

    def recorded(self, recording: Recording, model: Model | None = None) -> Self:
        """Note which nodes run and what they spend, as a search does with each candidate.

        Args:
            recording: Where the notes go.
            model: A model to use in place of the harness's.

        Returns:
            A view of this harness whose runs add to `recording`.
        """
        view = self._view()
        view._recording = recording
        if model is not None:
            view.model, view._borrowed = model, (model,)
        return view

    def observed_by(self, hook: Hook) -> Self:
        """Add a hook for some runs only.

        Args:
            hook: The hook, which is called after the harness's own.

        Returns:
            A view of this harness that has the hook. The harness itself is unchanged.
        """
        view = self._view()
        view._settings = replace(self._settings, hooks=(*self._settings.hooks, hook))
        return view

    def blueprint(self) -> Callable[[Model | None], Harness]:
        """Describe this harness so that another process can make one like it.

        Returns:
            A function that takes a model, or None, and makes the harness. It holds nothing that runs have
            opened, and leaves out `log`.
        """
        settings = dict(vars(self._settings))
        for option in ("hooks", "middleware"):  # The new harness asks the plugins for its own.
            settings[option] = [each for each in settings[option] if each not in self._from_plugins]
        standing = self._resources.standing
        return partial(Harness, self.spec, self.library, resources=standing, origin=self.origin, **settings)

    def close(self) -> None:
        """Close the resources of this harness or session. A later run opens them again."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._resources.close(error)

    def _view(self) -> Self:
        view = object.__new__(type(self))
        view.__dict__.update(self.__dict__)
        return view

    def _record(self, resources: Sequence[object]) -> None:
        """Note the resources of the first runs. To a search, one that is new in each case is a simulator."""
        if self._recording is None or self._recording.count >= RECORDED_RUNS:
            return
        for resource in resources:
            self._recording.resources.append(resource)
            # A new dict of old objects, as a Behaviour's `setup` may take them, is nothing new.
            if type(resource) is dict:
                self._recording.resources += resource.values()

    def _new_run(
        self,
        inputs: Inputs,
        given: Sequence[object],
        trace: bool,
        stepped: bool = False,
        offload: bool = False,
        follow: Follower | None = None,
    ) -> Run:
        program, recording = self._program, self._recording
        symbols = program.header.symbols(inputs, complete=not stepped)
        resources: Resources | dict[type, Any] | None = None
        objects: tuple[object, ...] = ()
        if type(given) is list or type(given) is tuple:
            objects = (*given, *self._resources.standing, *self._borrowed)
            resources = plainly_supplied(program.needed_types, objects) if objects or program.needs else {}
        if resources is None:
            resources = Resources("run", given, self.library.factories, self._resources, self._borrowed)
        make_run = self._make_run
        if recording is not None:
            if given:
                self._record(given)
            make_run = Run  # The runs of a search are not traffic, so they are not logged.
        return make_run(
            program, self._settings, symbols, resources, recording, trace, stepped, offload, follow, objects
        )
