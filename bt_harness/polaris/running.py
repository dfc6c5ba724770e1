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
    """Add the layers, flat mode and the Sentinel to a library, and return it."""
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
"""The built-in leaves and these, for `--library bt_harness.polaris`."""


@dataclass(frozen=True, slots=True)
class Settings:
    """Changes to a shipped spec's arguments. None keeps what the spec says."""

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
    """A spec from `specs/polaris/`."""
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
    """Put a question to a preset's agents. A model and its `alternatives` are dealt out among them in turn.

    `resources` may hold your own `Strategies`, and a `Memory` that lets the Sentinel see earlier questions.
    """
    if isinstance(preset, str) and preset not in PRESETS:
        raise ConfigurationError(f"there is no preset {preset!r}; {suggest(preset, PRESETS)}")
    if mode not in ("flat", "pipeline"):
        raise ConfigurationError(f"mode is 'flat' or 'pipeline', not {mode!r}")
    chosen = (
        PRESETS[preset] if isinstance(preset, str) else Preset(preset) if isinstance(preset, Task) else preset
    )
    own = {name: value for name, value in asdict(settings or Settings()).items() if value is not None}
    defaults: dict[str, Any] = {"min_diversity": chosen.min_diversity, "consensus": chosen.consensus}
    model = Model(model) if isinstance(model, str) else model
    task = chosen.task.model_copy(update={"models": chosen.task.models or list(model.names)})
    harness = Harness(polaris_spec(mode, Settings(**defaults | own)), library, model)
    inputs = {"actions": actions, "context": context, "task": task} | chosen.inputs(question)
    return concluded(harness.prepare(inputs, resources, on_event=on_event).finish())


def concluded(result: Result) -> Debate:
    """The debate in a run's outputs. If the run failed, the cause is raised."""
    outputs: Mapping[str, Debate] = result.outputs
    if isinstance(result.error, NodeError) and isinstance(result.error.__cause__, HarnessError):
        raise result.error.__cause__
    if result.error:
        raise result.error
    return outputs["debate"]
