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
    """Runs share nothing but the harness's resources, so one harness serves many threads and tasks."""

    origin: Origin | None = None
    """For a wrapped agent, what a search must keep to so that `unwrap` can carry its result back."""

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
        self._log = None if log is None else open_log(log)
        self._resources = Resources("harness", resources, self.library.factories, None)
        self._extra: tuple[object, ...] = () if self.model is None else (self.model,)

    @property
    def spec(self) -> Spec:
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
        """Some or all of the inputs in their declared form, or an `InputError`."""
        checked: dict[str, Any] = {}
        self._program.header.write(checked, {} if inputs is None else inputs)
        return checked

    def run(self, inputs: Inputs = None, resources: Sequence[object] = (), *, trace: bool = False) -> Result:
        """Run to the end. Bad inputs and missing resources raise; a leaf's error is in the result."""
        return self._new_run(inputs, resources, trace).finish()

    async def arun(
        self, inputs: Inputs = None, resources: Sequence[object] = (), *, trace: bool = False
    ) -> Result:
        """`run`, under trio or asyncio."""
        run = self._new_run(inputs, resources, trace)
        await checkpoint()
        return await run.drive()

    def start(self, inputs: Inputs = None, resources: Sequence[object] = (), *, trace: bool = False) -> Run:
        """A run that you tick yourself, in a `with` block."""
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
        """A run to `drive` or `finish`. With `offload`, synchronous leaves go to threads."""
        run = self._new_run(inputs, resources, trace, offload=offload, follow=follow)
        run.send_events_to(on_event)
        return run

    def to_py_trees(self, inputs: Inputs = None, resources: Sequence[object] = ()) -> Behaviour:
        """The root of a tree that py_trees ticks and draws, of its own nodes where it has them.

        The root's `symbols` is the dict that holds the inputs and outputs. A leaf's error is raised from the
        tick, and `BehaviourTree.shutdown` halts the leaves and closes the resources. Bad inputs and missing
        resources raise at once.
        """
        return py_trees_tree(
            self._new_run(inputs, resources, False, stepped=True).open(), self.spec.entry.root
        )

    def session(self, resources: Sequence[object] = ()) -> Self:
        """A view whose runs share `resources`, and what session-scoped factories make, until it is closed."""
        view = self._view()
        view._resources = Resources("session", resources, self.library.factories, self._resources)
        self._record(resources)
        return view

    def edited(self, spec: str | Path | Spec) -> Self:
        """This harness with another spec. Subtrees that the two share are not checked or compiled again."""
        watch_frameworks()
        view = self._view()
        view._program = Program(load_spec(spec), self.library, self._program)
        return view

    def recorded(self, recording: Recording, model: Model | None = None) -> Self:
        """A view that notes what it runs in `recording`, and may use another view of the model."""
        view = self._view()
        view._recording = recording
        if model is not None:
            view.model, view._extra = model, (model,)
        return view

    def observed_by(self, hook: Hook) -> Self:
        """A view with one more hook."""
        view = self._view()
        view._settings = replace(self._settings, hooks=(*self._settings.hooks, hook))
        return view

    def blueprint(self) -> Callable[[Model | None], Harness]:
        """Makes a harness like this one, with a given model. It holds nothing that runs have opened."""
        settings = dict(vars(self._settings))
        for option in ("hooks", "middleware"):  # The new harness asks the plugins for its own.
            settings[option] = [each for each in settings[option] if each not in self._from_plugins]
        standing = self._resources.standing
        return partial(Harness, self.spec, self.library, resources=standing, origin=self.origin, **settings)

    def close(self) -> None:
        """Close the resources of this harness or session."""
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
        """A search tells a simulator by its being given anew for each case."""
        if self._recording is not None and self._recording.count < RECORDED_RUNS:
            for resource in resources:
                # A new dict of old objects, as a Behaviour's `setup` may take them, is nothing new.
                self._recording.resources += [
                    resource,
                    *(resource.values() if type(resource) is dict else ()),
                ]

    def _new_run(
        self,
        inputs: Inputs,
        given: Sequence[object],
        trace: bool,
        stepped: bool = False,
        offload: bool = False,
        follow: Follower | None = None,
    ) -> Run:
        program = self._program
        symbols = program.header.symbols(inputs, not stepped)
        resources: Resources | dict[type, Any] | None = None
        objects: tuple[object, ...] = ()
        if type(given) is list or type(given) is tuple:
            objects = (*given, *self._resources.standing, *self._extra)
            resources = plainly_supplied(program.needed_types, objects) if objects or program.needs else {}
        if resources is None:
            resources = Resources("run", given, self.library.factories, self._resources, self._extra)
        if given and self._recording is not None:
            self._record(given)
        if self._log is not None and self._recording is None:  # The runs of a search are not traffic.
            run = LoggedRun(
                program, self._settings, symbols, resources, None, trace, stepped, offload, follow
            )
            run.log = self._log
            return run
        return Run(
            program,
            self._settings,
            symbols,
            resources,
            self._recording,
            trace,
            stepped,
            offload,
            follow,
            objects,
        )
