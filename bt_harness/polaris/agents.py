"""Who speaks. An agent knows its role and its model, and nothing of the layer that it works in."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import cycle, islice
from typing import Annotated

from pydantic import Field

from bt_harness.errors import InputError
from bt_harness.polaris.messages import Record
from bt_harness.spec.messages import suggest

MAX_AGENTS = 32


class Role(Record):
    """The point of view that an agent takes.

    Attributes:
        name: What the agent is called.
        instructions: What it stands for.
        temperature: Its own temperature, from 0 to 2, in place of the layer's.
    """

    name: Annotated[str, Field(min_length=1)]
    instructions: str = ""
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None


class Agent(Record):
    """One speaker in a debate.

    Attributes:
        role: Its point of view.
        model: Its own model, by a name among the `alternatives` of the harness's model.
    """

    role: Role
    model: str | None = None

    @property
    def name(self) -> str:
        """The name of its role."""
        return self.role.name

    @property
    def system_prompt(self) -> str:
        """The system message that gives it its role."""
        return f"You are the {self.name}. {self.role.instructions}".strip()


class Task(Record):
    """A kind of question, and who is asked it. Its agents and criteria replace those of the spec.

    Attributes:
        goal: What a good answer achieves.
        criteria: What an answer is held to.
        agents: Who is asked, 32 at most.
        models: Names of models, which are dealt out in turn among the agents that have none.
    """

    goal: str = ""
    criteria: list[str] = []
    agents: Annotated[list[Agent], Field(max_length=MAX_AGENTS)] = []
    models: list[str] = []


ROLES = {
    role.name.casefold(): role
    for role in [
        Role(name="Analyst", instructions="Work from the evidence, step by step, and weigh each side."),
        Role(name="Risk Taker", instructions="Look for the bold move with the largest upside."),
        Role(name="Conservative", instructions="Protect what works, and prefer what can be undone."),
        Role(name="Explorer", instructions="Look for the option or the angle that nobody has raised."),
        Role(name="Questioner", instructions="Find the hidden assumption, and test whether it holds."),
        Role(
            name="Risk Assessor", instructions="Name what can go wrong, how likely it is and what it costs."
        ),
    ]
}
"""The stock roles, by their names in lower case: `analyst`, `risk taker`, `conservative`, `explorer`,
`questioner` and `risk assessor`."""

_PERSONA = re.compile(r"(?:[-*] |\d+[.)] )?\s*([^:(]{1,60}?)\s*(?:\((\d*\.?\d+)\))?\s*(?::\s*(.*))?")


def role(persona: str | Role) -> Role:
    """From `Name: what it stands for`, with a temperature as in `Name (0.9): …`; or a stock role's name."""
    if isinstance(persona, Role):
        return persona
    line = " ".join(persona.split())
    found = _PERSONA.fullmatch(line)
    stock = ROLES.get(found[1].casefold()) if found else None
    if not found or not (found[3] or stock):
        advice = suggest(line, [known.name for known in ROLES.values()], "")
        raise InputError(
            f"the persona {line[:80]!r} is not `Name: what it stands for` or a stock role; {advice}"
        )
    return Role(
        name=found[1],
        instructions=found[3] or (stock.instructions if stock else ""),
        temperature=min(float(found[2]), 2) if found[2] else None,
    )


def ensemble(roles: Sequence[str | Role], models: Sequence[str] = ()) -> list[Agent]:
    """Make the agents of a `Task`.

    Args:
        roles: Each is a `Role`, a name in `ROLES`, or a line `Name: what it stands for`. A temperature may
            follow the name, as in `Miser (0.3): Count every coin.`
        models: Names of models, which are dealt out in turn, so that providers can be mixed.

    Returns:
        An agent for each role.

    Raises:
        InputError: A role is none of these, or an argument is a text and not a list.
    """
    if isinstance(roles, str) or isinstance(models, str):
        raise InputError("an ensemble takes a list of roles and a list of models' names")
    dealt: Sequence[str | None] = models or [None]
    return [Agent(role=role(persona), model=model) for persona, model in zip(roles, cycle(dealt))]


def seated(agents: Sequence[Agent], count: int | None) -> list[Agent]:
    """`count` of them, going round again if need be. Names are made unique, since they identify sources."""
    if (count or len(agents)) > MAX_AGENTS:
        raise InputError(f"a layer has at most {MAX_AGENTS} agents, not {count or len(agents)}")
    panel: dict[str, Agent] = {}
    seen: Counter[str] = Counter()
    for agent in islice(cycle(agents), count or len(agents)):
        name = agent.name
        while name in panel:
            seen[agent.name] += 1
            name = f"{agent.name} {seen[agent.name] + 1}"
        panel[name] = Agent(role=agent.role.model_copy(update={"name": name}), model=agent.model)
    return list(panel.values())
