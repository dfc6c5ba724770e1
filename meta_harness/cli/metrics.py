"""`--metric` and `--judge-model`, for the commands that score cases."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from bt_harness import ConfigurationError
from meta_harness.cli.options import CASES_AT_ONCE_WITH_A_MODEL, AgentOptions, ScoringOptions
from meta_harness.config import Trials
from meta_harness.evaluation.metrics import parse_metrics
from meta_harness.evaluation.scores import Evaluator


@dataclass
class MetricOptions(ScoringOptions):
    metric: Annotated[
        list[str] | None,
        Option(
            metavar="[OUTPUT:]NAME",
            help="Give partial credit: f1, contains, fields, tolerance=X[%], pattern[=REGEX], similarity or "
            "judge=RUBRIC. Repeatable, once for each output.",
        ),
    ] = None
    judge_model: Annotated[str | None, Option(metavar="NAME", help="The model of --metric judge.")] = None

    def __post_init__(self) -> None:
        if self.metric and self.evaluate:
            raise ConfigurationError("give --metric or --evaluate, not both")
        if self.judge_model and not any("judge" in text.casefold() for text in self.metric or ()):
            raise ConfigurationError('--judge-model goes with --metric judge="RUBRIC"')

    def evaluator(self, agent: AgentOptions) -> Evaluator | None:
        """What `--metric` or `--evaluate` names, or None if neither is given."""
        if not self.metric:
            return super().evaluator(agent)
        with agent.loading():
            return parse_metrics(self.metric, agent.new_model(self.judge_model))

    def trials(self, agent: AgentOptions) -> Trials:
        if self.concurrency is None and self.judge_model:
            return Trials(self.timeout, CASES_AT_ONCE_WITH_A_MODEL)
        return super().trials(agent)
