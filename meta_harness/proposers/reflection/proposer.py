"""The proposer that asks a model."""

from __future__ import annotations

import trio

from bt_harness.errors import BudgetError, ModelError, SpecError
from bt_harness.models import Model
from bt_harness.spec.messages import shorten
from bt_harness.spec.operations import as_text
from meta_harness.proposers.base import Proposal, SearchView
from meta_harness.proposers.reflection.briefing import CHARACTERS_PER_TOKEN, briefing, misses
from meta_harness.proposers.reflection.edits import Editor
from meta_harness.proposers.reflection.evidence import Evidence
from meta_harness.proposers.reflection.fallback import with_fallback
from meta_harness.proposers.reflection.instructions import MOST_PROPOSALS, instructions
from meta_harness.proposers.reflection.looking import case_numbers, look
from meta_harness.proposers.reflection.replies import Conversation, Json, read_reply
from meta_harness.proposers.reflection.vetting import Report, dry_run, vetted

FIRST_ROOM, LEAST_ROOM, MOST_ROOM = 800, 300, 32_000
"""Tokens of evidence. The room doubles with every two proposals in a row that do not help."""
FIRST_CASES = 6
"""The first room holds so many cases, however long they are."""
MOST_LOOKS, MOST_REPAIRS = 3, 2
_MISSES_WHEN_BRIEF = 2
"""After so many proposals in a row that do not help, the language is taught in full."""
_USUAL_WINDOW = 128_000


class ModelProposer:
    """Shows a strong model the spec and the evidence, answers its questions, and vets its edits.

    It remembers nothing. Each prompt follows from the search's snapshot, so a resumed or replayed search
    asks what it asked before.
    """

    name = "model"
    weight = 12

    def __init__(self, model: Model) -> None:
        self._model = model

    async def propose(self, search: SearchView) -> list[Proposal]:
        """One turn: a briefing, any looks that the model asks for, and repairs of what it sends."""
        await trio.lowlevel.checkpoint()  # Naming trio here has the search run this under it.
        own = [entry for entry in search.history if entry.proposer in (ModelProposer.name, self.name)]
        if own and (saved := with_fallback(search, own[-1])):
            return [saved]
        parent = search.parent(elite=True)
        editor, evidence = Editor(search, parent), Evidence(search, parent)
        is_stalled = misses(own) >= _MISSES_WHEN_BRIEF or not all(entry.valid for entry in own)
        system = instructions(search, is_brief=not is_stalled)
        fixed = (len(system) + len(editor.listing())) // CHARACTERS_PER_TOKEN
        long_cases = sum(len(evidence.content(case)) for case in range(min(len(search.cases), FIRST_CASES)))
        # The rest of the window is for looks and replies, and the rest of the budget for evaluations.
        room = min(
            max(FIRST_ROOM, long_cases / CHARACTERS_PER_TOKEN) * 2 ** (min(misses(own), 20) / 2),
            MOST_ROOM,
            ((self._model.context_window or _USUAL_WINDOW) - fixed) / 4,
            search.tokens_left / 8,
        )
        if evidence.leaves_nothing_to_gain():
            return []
        while True:
            characters = int(max(room, LEAST_ROOM) * CHARACTERS_PER_TOKEN)
            turn = _Turn(self._open(system), editor, evidence, characters)
            try:
                await turn.take(await briefing(editor, evidence, own, characters))
            except BudgetError:
                if not turn.proposals():
                    raise
            except ModelError as error:
                if not error.context.get("too_long"):
                    raise
                if room > LEAST_ROOM and not turn.proposals():
                    room /= 4
                    continue
                search.tell(f"The proposer's prompt did not fit its model's context window: {error.message}")
            return turn.proposals()

    def _open(self, system: str) -> Conversation:
        """Who answers. The council's proposer puts the first question to a debate."""
        return Conversation(self._model, system)


class _Turn:
    def __init__(self, conversation: Conversation, editor: Editor, evidence: Evidence, room: int) -> None:
        self._conversation, self._editor, self._evidence, self._room = conversation, editor, evidence, room
        self._search = evidence.search
        self._accepted: list[Proposal] = []
        self._sent_back: list[Proposal] = []
        """They stand as they are unless the model mends or withdraws them."""
        self._has_doubted = False

    def proposals(self) -> list[Proposal]:
        return [*self._accepted, *self._sent_back]

    async def take(self, message: str) -> None:
        looks = repairs = 0
        while repairs <= MOST_REPAIRS:
            try:
                reply = read_reply(await self._conversation.say(message))
            except ValueError as error:
                message = f"That reply cannot be used: {error}. Send only the JSON."
                repairs += 1
                if repairs > MOST_REPAIRS:
                    self._search.tell(
                        f"The proposer's model gave no usable reply in a turn: {shorten(error, 200)}"
                    )
                continue
            if reply.get("proposals") or not reply.get("look"):
                complaints = await self._judge(reply.get("proposals", [])[:MOST_PROPOSALS])
                if not complaints:
                    return
                message = "\n\n".join(
                    [*complaints, "Send only these again, as edits to the listing, or none."]
                )
                repairs += 1
            elif looks < MOST_LOOKS:
                message = await look(reply["look"], self._editor, self._evidence, 2 * self._room)
                looks += 1
                if looks == MOST_LOOKS:
                    message += "\n\nThat was your last look. Now propose."
            else:
                message = "You have no looks left. Now propose."
                repairs += 1

    async def _judge(self, written: list[Json]) -> list[str]:
        """Accept what is sound, and say what is wrong with the rest."""
        self._sent_back, complaints = [], []
        may_doubt = self._search.is_paid and not self._has_doubted
        for number, each in enumerate(written, 1):
            proposal, report = await self._proposal(each)
            if proposal.problem:
                complaints.append(f"Proposal {number} was rejected: {proposal.problem}")
            elif report.is_doubtful and may_doubt:
                self._has_doubted = True
                complaints.append(
                    f"Proposal {number} looks wrong. If it is not, send it unchanged. {report.text}"
                )
            else:
                self._accepted.append(proposal)
                continue
            self._sent_back.append(proposal)
        return complaints

    async def _proposal(self, written: Json) -> tuple[Proposal, Report]:
        parent, edits = self._evidence.parent, written.get("edits")
        changes = "; ".join(map(self._editor.describe, edits if isinstance(edits, list) else []))
        diagnosis = " ".join(as_text(written.get("diagnosis") or "").split())
        reason = f"{shorten(diagnosis, 400)} [{shorten(changes, 300)}]".lstrip()
        try:
            spec = await vetted(self._editor, self._evidence, edits)
            is_worth_it = self._search.is_paid or spec.functions != parent.spec.functions
            report = await dry_run(spec, self._evidence) if is_worth_it else Report()
        except SpecError as error:
            return Proposal(as_text(edits), reason, [parent], problem=error.message), Report()
        predicted = case_numbers(written.get("fixes"), self._evidence)
        return Proposal(spec, reason, [parent], cases=predicted), report
