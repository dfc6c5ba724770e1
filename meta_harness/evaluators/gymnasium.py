"""Scoring a spec as the policy of a Gymnasium environment: a tick for each step, an episode for each case."""

from __future__ import annotations

import random
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from bt_harness import ConfigurationError, Harness, InputError, Spec
from bt_harness.spec import Node, Symbol, Tree, Type, literal
from bt_harness.spec.types import ANY, BOOL, FLOAT, INT, STR, choice
from meta_harness.config import require_positive
from meta_harness.evaluation.scores import Score

try:
    import gymnasium
    import numpy as np
    from gymnasium import spaces
except ImportError as error:
    raise ConfigurationError("this evaluator needs Gymnasium: pip install gymnasium") from error

MAX_VALUES = 256
"""In an observation or an action. Each is a symbol of the spec."""
DEFAULT_STEPS = 1000
"""For an environment with no limit of its own."""

_TYPES = {bool: BOOL, int: INT, float: FLOAT, str: STR}


class Episodes:
    """An evaluator whose cases are seeds, and whose score is an episode's total reward.

    On each step the tree is ticked with the observation as its inputs, and its outputs are the action.

    Args:
        environment: A name for `gymnasium.make`, or a function that makes the environment.
        inputs: Names for the values of an observation, in order. Or a function that turns an observation into
            a dict of inputs.
        actions: Names for the choices of a `Discrete` action.
        expert: A function from an observation to the action that it would take, both as the environment
            has them. It is asked on every step, and a search fits a tree to its answers.
        max_steps: Ends an episode that the environment has not. By default its own limit, or else 1,000.
        fresh: Lets a search explore, and confirm its gains, on seeds of its own. With False it plays only
            the seeds that it is given. By default it is True unless an input is a float.
        options: Passed on to `gymnasium.make`, or to the function.

    Attributes:
        spec: A spec to start from, which always takes the same action.

    Raises:
        ConfigurationError: There is no such environment, the names do not fit its spaces, or an observation
            or action has more than 256 values.
    """

    def __init__(
        self,
        environment: str | Callable[..., gymnasium.Env[Any, Any]],
        *,
        inputs: Sequence[str] | Callable[[Any], Mapping[str, Any]] | None = None,
        actions: Sequence[str] | None = None,
        expert: Callable[[Any], Any] | None = None,
        max_steps: int | None = None,
        fresh: bool | None = None,
        **options: Any,
    ) -> None:
        require_positive("max_steps", max_steps, whole=True)
        self.environment, self.options, self.inputs, self.actions = environment, options, inputs, actions
        if expert is not None and not callable(expert):
            raise ConfigurationError(f"expert must be a function of an observation, not {expert!r:.60}")
        self.expert = expert
        self._local = threading.local()
        made = self._environment()
        self.max_steps = max_steps or (made.spec and made.spec.max_episode_steps) or DEFAULT_STEPS
        observation, _ = made.reset(seed=0)
        self._names = () if callable(inputs) else _input_names(observation, inputs)
        symbols = [Symbol(name, _TYPES.get(type(v), ANY)) for name, v in self._observed(observation).items()]
        # Thresholds are found in many small gains, and confirming each would cost more than the search.
        self.fresh = all(symbol.type != FLOAT for symbol in symbols) if fresh is None else fresh
        self.spec = _starting_spec(symbols, _outputs(made.action_space, actions))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_local"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _local=threading.local())

    def __call__(self, harness: Harness, case: int | Mapping[str, Any] | None) -> Score:
        """Play one episode. A case is a seed, or a row with a `seed` column. A leaf's error is raised."""
        environment = self._environment()
        observation, _ = environment.reset(seed=_seed_of(case))
        wanted = [symbol.name for symbol in harness.spec.entry.inputs]
        rewards: list[float] = []
        demonstration = []
        has_ended = was_cut = False
        with harness.start() as run:
            while not (has_ended or was_cut) and len(rewards) < self.max_steps:
                observed = self._observed(observation)
                if self.expert:
                    advice = self._as_outputs(environment.action_space, self.expert(observation))
                    demonstration.append({**observed, **advice})
                run.tick(inputs={name: observed[name] for name in wanted if name in observed})
                action = self._action(environment.action_space, run.symbols)
                observation, reward, has_ended, was_cut, _ = environment.step(action)
                rewards.append(float(reward))
        ending = "the episode ended" if has_ended else "time ran out"
        feedback = f"{ending} after {len(rewards)} steps, with a last reward of {rewards[-1]:g}"
        return Score(sum(rewards), feedback, rewards=rewards, demonstration=demonstration)

    def fresh_case(self, case: Any, rng: random.Random) -> Any:
        """The seed that a search plays in place of repeating `case`."""
        return rng.getrandbits(62) if self.fresh else case

    def _environment(self) -> gymnasium.Env[Any, Any]:
        """One for each thread, since making one may cost more than many episodes."""
        if not hasattr(self._local, "environment"):
            self._local.environment = self._make()
        return self._local.environment  # type: ignore[no-any-return]

    def _make(self) -> gymnasium.Env[Any, Any]:
        if not isinstance(self.environment, str):
            return self.environment(**self.options)
        try:
            return gymnasium.make(self.environment, **{"disable_env_checker": True} | self.options)
        except gymnasium.error.Error as error:
            raise ConfigurationError(f"Gymnasium cannot make {self.environment}: {error}") from None

    def _observed(self, observation: Any) -> Mapping[str, Any]:
        if callable(self.inputs):
            return {name: _plain(value) for name, value in self.inputs(observation).items()}
        return dict(zip(self._names, _values(observation), strict=True))

    def _as_outputs(self, space: Any, action: Any) -> dict[str, Any]:
        """The outputs by which a tree would take an expert's action."""
        names, values = self.spec.entry.outputs, np.ravel(action).tolist()
        is_valid = len(values) == len(names) and all(isinstance(value, int | float) for value in values)
        if not is_valid or (isinstance(space, spaces.Discrete) and not space.contains(values[0])):
            raise InputError(f"the expert returned {action!r:.60}, which is not an action of {space}")
        if self.actions:
            values = [self.actions[values[0] - int(space.start)]]
        elif not isinstance(space, spaces.Box):
            values = [int(value) for value in values]
        return dict(zip(names, values, strict=True))

    def _action(self, space: Any, symbols: Mapping[str, Any]) -> Any:
        try:
            values = [symbols[name] for name in self.spec.entry.outputs]
        except KeyError as error:
            raise InputError(f"the tree has not set its output {error}") from None
        if isinstance(space, spaces.Discrete):
            return int(space.start) + self.actions.index(values[0]) if self.actions else values[0]
        action = np.reshape(values, space.shape)
        if isinstance(space, spaces.Box):
            action = action.clip(space.low, space.high)
        return action.astype(space.dtype)


def _seed_of(case: Any) -> int:
    if case is None:
        return 0
    seed = case.get("seed", "") if isinstance(case, Mapping) else case
    if not str(seed).isdecimal():
        raise InputError(f"a case is a seed, which is a whole number from 0 up, not {case!r:.60}")
    return int(seed)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _values(observation: Any) -> list[Any]:
    if isinstance(observation, np.ndarray):
        return list(observation.ravel().tolist())
    if isinstance(observation, dict):
        observation = [observation[key] for key in sorted(observation)]
    if isinstance(observation, tuple | list):
        return [value for part in observation for value in _values(part)]
    return [_plain(observation)]


def _default_names(observation: Any, stem: str) -> Iterator[str]:
    """In the order of `_values`."""
    if isinstance(observation, dict):
        for key in sorted(observation):
            yield from _default_names(observation[key], re.sub(r"\W", "_", f"{stem}_{key}"))
    elif (count := len(_values(observation))) == 1:
        yield stem
    else:
        yield from (f"{stem}_{index}" for index in range(count))


def _input_names(observation: Any, given: Sequence[str] | None) -> tuple[str, ...]:
    names = tuple(_default_names(observation, "observation"))
    if len(names) > MAX_VALUES:
        raise ConfigurationError(
            f"an observation has {len(names):,} values, and the limit is {MAX_VALUES}; "
            "pass inputs=, a function that gives a dict of the few that matter"
        )
    if given is None:
        return names
    _require_names("inputs", given, len(names))
    return tuple(given)


def _require_names(option: str, names: Sequence[str], count: Any) -> None:
    if isinstance(names, str) or len(names) != count or len(set(names)) != count:
        raise ConfigurationError(f"{option} must be a list of {count} different names, not {names!r:.80}")


def _outputs(space: Any, names: Sequence[str] | None) -> list[tuple[Type, Any]]:
    """The type and the starting value of each part of an action."""
    if isinstance(space, spaces.Discrete):
        if names is not None:
            _require_names("actions", names, space.n)
        choices = names or range(space.start, space.start + space.n)
        return [(choice(*choices), choices[0])]
    if names is not None:
        raise ConfigurationError(f"only a Discrete action has names, and this one is {space}")
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2))
    if not isinstance(space, spaces.Box | spaces.MultiDiscrete) or np.prod(space.shape) > MAX_VALUES:
        raise ConfigurationError(
            "an action must be Discrete, MultiDiscrete, MultiBinary or a Box, "
            f"of at most {MAX_VALUES} values; not {space}"
        )
    if isinstance(space, spaces.Box):
        return [(FLOAT, float(value)) for value in np.zeros(space.shape).clip(space.low, space.high).flat]
    pairs = zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
    return [(choice(*range(first, first + count)), first) for first, count in pairs]


def _starting_spec(inputs: list[Symbol], outputs: list[tuple[Type, Any]]) -> Spec:
    names = tuple(_default_names([0] * len(outputs), "action"))
    symbols, writes = [], []
    for name, (kind, first) in zip(names, outputs, strict=True):
        symbols.append(Symbol(name, kind))
        writes.append(Node("set", expr=literal(first), targets=(name,)))
    root = writes[0] if len(writes) == 1 else Node("sequence", children=tuple(writes))
    return Spec((Tree("policy", tuple(inputs), names, tuple(symbols), root),))
