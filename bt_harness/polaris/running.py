"""The shipped specs, their library, and one call that runs them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, TypeVar

from bt_harness.errors import ConfigurationError, HarnessError, NodeError, SpecError
from bt_harness.files import shipped
from bt_harness.harness import Harness
from bt_harness.library import Library
from bt_harness.models import DEFAULT_MODEL, Model
from bt_harness.plugins import Plugin
from bt_harness.polaris.agents import Task
from bt_harness.polaris.debate import Debate
from bt_harness.polaris.flat import poll, tally
from bt_harness.polaris.layers import diverge, inquire, orchestrate, synthesize
from bt_harness.polaris.memory import Memory
from bt_harness.polaris.presets import PRESETS, Preset
from bt_harness.polaris.proceedings import convene, deliver
from bt_harness.polaris.sentinel import sentinel
from bt_harness.polaris.strategies import Strategies
from bt_harness.runtime import Registry, Result
from bt_harness.spec import Argument, Node, Spec, literal, load_spec
from bt_harness.spec.messages import suggest

R = TypeVar("R", bound=Registry)
SpecName = Literal["pipeline", "flat", "council", "panel", "proposer"]


def add_polaris(library: R) -> R:
    """Add the layers, flat mode and the Sentinel to `library`, and return it."""
    for layer in (diverge, inquire, synthesize, orchestrate, poll):
        library.action(layer, loop="trio")
    for leaf in (convene, sentinel, tally, deliver):
        library.action(leaf)
    if not any(factory.provides is Strategies for factory in library.factories):
        library.resource(_strategies, scope="harness")
    library.resource(_memory, scope="session")
    return library


def _strategies() -> Strategies:
    return Strategies()


def _memory() -> Memory:
    return Memory()


class Polaris(Plugin):
    name = "polaris"

    def build(self, library: Registry) -> None:
        add_polaris(library)


library = Library(plugins=[Polaris()])
"""A `Library` with the built-in leaves and those of POLARIS, as for `--library bt_harness.polaris`."""


@dataclass(frozen=True, slots=True)
class Settings:
    """Changes to the arguments of a shipped spec. None keeps what the spec says.

    Attributes:
        max_iterations: The most rounds of the pipeline.
        base_temperature: The temperature of the personas that have none of their own.
        temperature_increment: How much the temperature rises in each round.
        temperature_ceiling: The highest temperature that `diverge` sends.
        prompt_mutation_factor: How far agents are told to move in a new round, from 0 to 1. By thirds: mend
            the approach, rethink part of it, or start again.
        token_budget: The most tokens that the whole debate may spend.
        agent_timeout: Seconds for each reply. Waiting for a rate limit does not count.
        min_survivors: How many agents must answer in a layer.
        max_tokens: The limit of each reply, thinking included.
        max_error_delta: The largest error delta, from 0 to 1, with which a draft passes the gate.
        min_diversity: A diversity below this is groupthink.
        consensus: The share of the agents whose support counts as consensus.
    """

    max_iterations: int | None = None
    base_temperature: float | None = None
    temperature_increment: float | None = None
    temperature_ceiling: float | None = None
    prompt_mutation_factor: float | None = None
    token_budget: int | None = None
    agent_timeout: float | None = None
    min_survivors: int | None = None
    max_tokens: int | None = None
    max_error_delta: float | None = None
    min_diversity: float | None = None
    consensus: float | None = None


# For each setting, the argument that it is, and the nodes that have it.
_PLACES = {
    "max_iterations": ("max", "loop"),
    "base_temperature": ("temperature", "diverge poll"),
    "temperature_increment": ("increment", "diverge"),
    "temperature_ceiling": ("ceiling", "diverge"),
    "prompt_mutation_factor": ("mutation", "diverge"),
    "token_budget": ("token_budget", "convene"),
    "agent_timeout": ("agent_timeout", "convene"),
    "min_survivors": ("min_survivors", "convene"),
    "max_tokens": ("max_tokens", "diverge inquire synthesize orchestrate poll"),
    "max_error_delta": ("threshold", "orchestrate"),
    "min_diversity": ("min_diversity", "sentinel"),
    "consensus": ("threshold", "tally"),
}


def polaris_spec(name: SpecName = "pipeline", settings: Settings | None = None) -> Spec:
    """Load one of the shipped specs, to run or to search from.

    Args:
        name: `pipeline`, `flat`, `council`, `panel` or `proposer`.
        settings: Changes to its arguments.

    Returns:
        The spec, whose leaves are in `library`.

    Raises:
        ConfigurationError: There is no such spec, or a setting is out of its range.
    """
    known = {path.stem: path for path in shipped("specs/polaris").glob("*.bt")}
    if name not in known:
        raise ConfigurationError(f"there is no POLARIS spec {name!r}; {suggest(name, known)}")
    spec = load_spec(known[name])
    for setting, value in asdict(settings or Settings()).items():
        if value is not None:
            spec = spec.with_root(_changed(spec.entry.root, *_PLACES[setting], value))
            try:
                Harness(spec, library)
            except SpecError as error:
                raise ConfigurationError(f"{setting}: {error.message}") from None
    return spec


def _changed(node: Node, argument: str, owners: str, value: Any) -> Node:
    arguments = node.arguments
    if (node.name if node.kind == "action" else node.kind) in owners.split():
        arguments = (*(a for a in arguments if a.name != argument), Argument(argument, literal(value)))
    children = tuple(_changed(child, argument, owners, value) for child in node.children)
    return replace(node, arguments=arguments, children=children)


def deliberate(
    question: str,
    preset: str | Preset | Task = "general",
    *,
    actions: Sequence[str] = (),
    context: str = "",
    mode: Literal["flat", "pipeline"] = "flat",
    model: str | Model = DEFAULT_MODEL,
    settings: Settings | None = None,
    resources: Sequence[object] = (),
    on_event: Callable[[dict[str, Any]], None] | None = None,
) -> Debate:
    """Put a question to several agents with rival roles.

    Args:
        question: What to decide or write. For the preset `chess` it is a position in FEN.
        preset: Who is asked, and what for: a name in `PRESETS`, a `Preset` or a `Task`.
        actions: The options to choose among, if there are any.
        context: Background that every agent is told.
        mode: `flat` has each agent rate the options, and counts the ratings. `pipeline` has them argue, and
            writes an answer.
        model: A model, or its name. It and its `alternatives` are dealt out among the agents in turn.
        settings: Limits, temperatures and thresholds.
        resources: May hold your own `Strategies`, and a `Memory` that lets the Sentinel see earlier
            questions.
        on_event: Gets a dict as each layer starts and ends, and as each agent answers.

    Returns:
        The debate, with its `answer` and all that was said.

    Raises:
        ConfigurationError: There is no such preset or mode, a setting is out of range, or the model has no
            key.
        InputError: The question is empty or too long, or the actions are invalid.
        ModelError: The debate ended with nothing to show.
    """
    chosen = _preset(preset)
    if mode not in ("flat", "pipeline"):
        raise ConfigurationError(f"mode is 'flat' or 'pipeline', not {mode!r}")
    own = {name: value for name, value in asdict(settings or Settings()).items() if value is not None}
    defaults: dict[str, Any] = {"min_diversity": chosen.min_diversity, "consensus": chosen.consensus}
    model = Model(model) if isinstance(model, str) else model
    task = chosen.task.model_copy(update={"models": chosen.task.models or list(model.names)})
    harness = Harness(polaris_spec(mode, Settings(**defaults | own)), library, model)
    inputs = {"actions": actions, "context": context, "task": task} | chosen.inputs(question)
    return concluded(harness.prepare(inputs, resources, on_event=on_event).finish())


def _preset(given: str | Preset | Task) -> Preset:
    if isinstance(given, Preset):
        return given
    if isinstance(given, Task):
        return Preset(given)
    if not isinstance(given, str) or given not in PRESETS:
        raise ConfigurationError(f"there is no preset {given!r}; {suggest(str(given), PRESETS)}")
    return PRESETS[given]


def concluded(result: Result) -> Debate:
    """The `Debate` in the `result` of a shipped spec. If the run ended in an error, its cause is raised."""
    outputs: Mapping[str, Debate] = result.outputs
    if isinstance(result.error, NodeError) and isinstance(result.error.__cause__, HarnessError):
        raise result.error.__cause__
    if result.error:
        raise result.error
    return outputs["debate"]
