"""The command line as a node of a team's server. Nothing that the server says is trusted."""

import os
from typing import Any, TypeVar

import httpx2
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import to_json

from bt_harness import Library
from bt_harness.errors import ConfigurationError, HarnessError
from bt_harness.fingerprints import digest
from bt_harness.spec import Spec
from bt_harness.spec.messages import shorten
from meta_harness.cli.splits import Splits
from meta_harness.evaluation.scores import Evaluator
from meta_harness.problem import Problem
from meta_harness.store.identity import code_of

MAX_REPLY_BYTES = 64_000_000


class Message(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, allow_inf_nan=False)


M = TypeVar("M", bound=Message)


class _Identity(Message):
    principal_id: str
    workspace_id: str | None
    scopes: list[str]


class _Telemetry(Message):
    agent_context: _Identity


class _Failure(Message):
    error: str


class ServerError(HarnessError):
    """`code` is `conflict` when another node was first."""

    code = "server_error"


class Team:
    """Connects at once, so that a wrong address or key shows before any work is done."""

    def __init__(self, address: str, *needed_scopes: str) -> None:
        self._address = address.rstrip("/")
        self._key = os.environ.get("BTH_KEY", "").strip()
        if not address.startswith(("http://", "https://")):
            raise ConfigurationError(
                f"--server takes an address such as http://127.0.0.1:8750, not {address!r}"
            )
        if not (self._key and self._key.isascii() and self._key.isprintable()):
            raise ConfigurationError("--server needs a key in the environment variable BTH_KEY")
        try:
            identity = self.ask("/telemetry", _Telemetry).agent_context
        except ServerError as error:
            raise ConfigurationError(str(error)) from None
        if "admin:*" not in identity.scopes and (missing := set(needed_scopes) - set(identity.scopes)):
            raise ConfigurationError(f"the key in BTH_KEY lacks {', '.join(sorted(missing))}")
        self.node = identity.principal_id
        self.workspace = identity.workspace_id or "default"
        self.swarm = f"/swarm/{self.workspace}"

    def ask(self, path: str, reply: type[M], body: Any = None, **query: str | int) -> M:
        """A POST if there is a body."""
        status, content = self._exchange(path, body, query)
        try:
            if status < 300:
                return reply.model_validate_json(content)
            why = printable(_Failure.model_validate_json(content).error)
        except ValidationError:
            why = f"its reply (HTTP {status}) is not that of a bth server"
        raise ServerError(f"{self._address}: {why}", code="conflict" if status == 409 else None)

    def _exchange(self, path: str, body: Any, query: dict[str, str | int]) -> tuple[int, bytes]:
        content = bytearray()
        try:
            with httpx2.stream(
                "GET" if body is None else "POST",
                f"{self._address}/api/polarislink{path}",
                params=query,
                content=None if body is None else to_json(body, inf_nan_mode="null"),
                headers={"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"},
                timeout=30,
                trust_env=self._address.startswith("https:"),  # Without TLS, a proxy would read the key.
            ) as response:
                for piece in response.iter_bytes():
                    content += piece
                    if len(content) > MAX_REPLY_BYTES:
                        raise ServerError(f"{self._address}: its reply is over {MAX_REPLY_BYTES:,} bytes")
                return response.status_code, bytes(content)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise ServerError(f"{self._address}: cannot reach it: {error}", retryable=True) from None


def printable(text: str) -> str:
    """Without the control characters by which a text could steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in shorten(text, 500))


def problem_id(problem: Problem) -> str:
    """Equal on two machines only if the base spec, cases, evaluator, library and model are."""
    assert isinstance(problem.base, Spec)
    cases = (problem.train, problem.validation, problem.test)
    model = problem.model and problem.model.name
    return digest([str(problem.base), cases, code_of(problem), model])


def shared_problem(
    base: Spec | None, evaluate: Evaluator | None, library: Library, splits: Splits, **settings: Any
) -> Problem:
    if base is None or evaluate is None:
        raise ConfigurationError("a team shares measured results: name a SPEC, and --cases or --evaluate")
    return Problem(
        base,
        evaluate,
        library,
        runs_specs=True,
        train=splits.train or (None,),
        validation=splits.validation or (),
        test=splits.test or (),
        **settings,
    )
