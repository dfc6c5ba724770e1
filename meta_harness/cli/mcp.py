"""`bth mcp`: specs, and the optimizer, as MCP tools."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Annotated, Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from typer import Option

from bt_harness import Harness, InputError, Spec, check_spec, parse_bt_spec
from bt_harness.interop.mcp import Offer, create_mcp_server, serve_mcp_stdio
from bt_harness.interop.mcp.server import Report
from bt_harness.protocol import Answer, Call
from bt_harness.spec.messages import shorten
from meta_harness.cli.options import (
    MayCallOption,
    ScoringOptions,
    ServedArgument,
    ServingOptions,
    listed_names,
    spec_files,
)
from meta_harness.config import Budget, Edits
from meta_harness.datasets.cases import answered_right
from meta_harness.datasets.measurements import evaluator_for
from meta_harness.datasets.splitting import hold_out

DEFAULT_SECONDS, MAX_SECONDS = 30, 3600
PROPOSALS_IN_A_ROUND = 8
MAX_HISTORY = 20
"""The result goes into a model's context, and a search may try thousands of specs."""

_DESCRIPTION = (
    "Search for a better behavior-tree spec. Give the spec as `baseSpec`, or name a served one as `tree`, "
    "and `cases` to score it on. Without cases it is judged by its structure alone. Returns the best spec "
    "and its score; the served tools do not change."
)


def mcp(
    specs: ServedArgument = None,
    optimizer: Annotated[
        bool | None,
        Option(help="Serve `optimize`, which may run any leaf. Default: not beside specs with a library."),
    ] = None,
    may_call: MayCallOption = None,
    allow_code: Annotated[
        bool,
        Option("--allow-code", help="Take and return specs that define functions, which run in a sandbox."),
    ] = False,
    *,
    given: ServingOptions,
) -> int:
    if optimizer is None:  # A client that is offered some specs must not reach the leaves behind them.
        optimizer = not (specs and given.names_a_library) or bool(given.evaluate or given.proposer_model)

    def make_server() -> Any:
        files = spec_files(specs or [])
        harnesses = [opened.enter_context(Harness(file, given.library, given.model)) for file in files]
        tools: list[Harness | Offer] = [opened.enter_context(harness.session()) for harness in harnesses]
        if optimizer:
            served = {harness.spec.entry.name: harness.spec for harness in harnesses}
            edits = Edits(actions=listed_names(may_call), code=allow_code, fitted=False)
            tools.append(Optimizer(served, given, edits).offer())
        return create_mcp_server(tools)

    with ExitStack() as opened:
        return serve_mcp_stdio(make_server)


class Optimizer:
    def __init__(self, served: dict[str, Spec], given: ServingOptions, edits: Edits) -> None:
        self.edits = edits
        scoring = ScoringOptions(evaluate=given.evaluate)
        self.served = served
        self.library = given.library
        self.model = given.model
        self.usd = given.usd
        self.evaluate = scoring.evaluator(given)
        self.trials = scoring.trials(given)
        self.proposer_model = given.new_model(given.proposer_model)

    def offer(self) -> Offer:
        return Offer("optimize", _DESCRIPTION, _schema(list(self.served)), None, self._call)

    async def _call(self, arguments: dict[str, Any], report: Report) -> Answer:
        # Here, so that the server starts without waiting for the search's libraries.
        from meta_harness.problem import Problem
        from meta_harness.tool import answer_with

        if fault := best_match(Draft202012Validator(_schema(list(self.served))).iter_errors(arguments)):
            raise InputError(f"optimize: {fault.json_path}: {shorten(fault.message, 200)}")
        base = self._base(arguments)
        cases = arguments.get("cases")
        seed = int(arguments.get("seed", 0))
        evaluate = self.evaluate
        train = cases or [None]
        validation = None
        test = None
        if cases and not evaluate:
            evaluate = evaluator_for(base.entry, cases) if base else answered_right
        if base and cases and not self.evaluate:
            train, validation, test, explanation = hold_out(cases, base.entry, seed)
            report(explanation)
        proposals = arguments.get("proposals")
        if proposals is None and "maxImprovements" in arguments:
            proposals = PROPOSALS_IN_A_ROUND
        seconds = arguments.get("seconds", DEFAULT_SECONDS)
        problem = Problem(
            base,
            evaluate,
            self.library,
            runs_specs=evaluate is not None,
            train=train,
            validation=validation or (),
            test=test or (),
            task=arguments.get("task", ""),
            model=self.model,
            proposer_model=self.proposer_model,
            target=arguments.get("target"),
            budget=Budget(arguments.get("evaluations"), seconds, usd=self.usd),
            seed=seed,
            edits=self.edits,
            trials=replace(self.trials, proposals=proposals),
            rounds=arguments.get("maxImprovements"),
            on_progress=lambda now: report(
                f"best score {now.best_score:.4g} after {now.proposals:,} proposals"
            ),
        )
        status, content, error = await answer_with(problem, Call("optimize", arguments, False, False, None))
        if content:
            content = content | {"history": content["history"][-MAX_HISTORY:]}
        return Answer(status, content, error)

    def _base(self, arguments: dict[str, Any]) -> Spec | None:
        if "tree" in arguments and "baseSpec" in arguments:
            raise InputError("optimize: give `tree` or `baseSpec`, not both")
        if "baseSpec" not in arguments:
            return self.served.get(arguments.get("tree", ""))
        spec = parse_bt_spec(arguments["baseSpec"])
        if spec.has_code and not self.edits.code:
            raise InputError(
                "optimize: this server takes no spec with a `def`; its operator may give --allow-code"
            )
        check_spec(spec, self.library)
        return spec


def _schema(trees: Sequence[str]) -> dict[str, Any]:
    def field(kind: str, description: str, **rules: Any) -> dict[str, Any]:
        return {"type": kind, "description": description, **rules}

    row = "Each holds the tree's inputs and its right outputs, by name."
    properties = {
        "baseSpec": field("string", "The text of the spec to improve."),
        **({"tree": field("string", "A served spec to improve.", enum=list(trees))} if trees else {}),
        "cases": field("array", row, items={"type": "object"}, minItems=1),
        "task": field("string", "What the spec is for, for a model that proposes."),
        "seconds": field("number", "Time.", exclusiveMinimum=0, maximum=MAX_SECONDS, default=DEFAULT_SECONDS),
        "evaluations": field("integer", "The most cases to run.", minimum=1),
        "target": field("number", "Stop at this score."),
        "proposals": field("integer", "Candidates in a round.", minimum=1, maximum=1000),
        "maxImprovements": field("integer", "Stop after this many rounds, or one with no gain.", minimum=0),
        "seed": field("integer", "The same seed and `evaluations` give the same offline search."),
    }
    return {"type": "object", "properties": properties, "additionalProperties": False}
