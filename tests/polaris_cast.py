"""A loopback model that plays every POLARIS agent. Set `cast.parts[name]` to script one."""

import re

from bt_harness import Harness, polaris
from tests.model_server import ModelServer


def speaker(call):
    """A call from outside any debate is by `nobody`."""
    found = re.match(r"You are the (.+?)\.", call.messages[0]["content"])
    return found[1] if found else "nobody"


def sources(call):
    return call.schema["properties"]["fragments"]["items"]["properties"]["sourceAgentId"]["enum"]


def fragment(source, rating=9, content=None):
    content = content or f"claim of {source}"
    return {"sourceAgentId": source, "content": content, "justification": "why", "coherenceScore": rating}


def gate(rating, *deficiencies, resolved=()):
    def assess(call):
        fields = call.schema["properties"]
        rubric = dict.fromkeys(fields["rubric"]["properties"], rating)
        reply = {"deficiencies": deficiencies, "rubric": rubric, "correctionPrompt": f"Mend it ({rating})."}
        return reply | ({"resolved": resolved} if "resolved" in fields else {})

    return assess


def opinion(score=7, confidence=8, reasoning=None, **more):
    def judge(call):
        fields = call.schema["properties"]
        offered = fields.get("ratings", {}).get("properties")
        return {
            "reasoning": reasoning or f"{speaker(call)} has reasons",
            "keyFactors": [],
            "riskAssessment": "low",
            "score": score,
            "confidence": confidence,
            **({"ratings": dict.fromkeys(offered, 5)} if offered else {}),
            **({"stance": "agrees" if score > 5 else "disagrees"} if "stance" in fields else {}),
            **more,
        }

    return judge


class Cast(ModelServer):
    """A part is a step of the server's script, or a list of them whose last repeats.

    A persona's vote is the part `NAME votes`.
    """

    def __init__(self):
        super().__init__(self._play)
        self.parts = {}

    def _play(self, call):
        name = speaker(call)
        votes = "keyFactors" in (call.schema or {}).get("properties", {})
        usual = {
            "Inquisitor": lambda call: {"fragments": [fragment(source) for source in sources(call)]},
            "Synthesizer": self._draft,
            "Orchestrator": gate(9),
        }.get(name, opinion() if votes else f"raw {name.replace(' ', '_') * 2}")
        part = self.parts.get(f"{name} votes" if votes else name, usual)
        if isinstance(part, list):
            part = part.pop(0) if len(part) > 1 else part[0]
        return part(call) if callable(part) else part

    def _draft(self, call):
        text = f"draft {len(self.calls_of('Synthesizer'))}"
        if option := (call.schema or {}).get("properties", {}).get("option"):
            return {"reasoning": text, "option": option["enum"][-1]}
        return text

    def calls_of(self, name):
        return [call for call in self.calls if speaker(call) == name]

    def harness(self, spec="pipeline", **settings):
        spec = spec if "\n" in str(spec) else polaris.polaris_spec(spec, polaris.Settings(**settings))
        return Harness(spec, polaris.library, self.model(retries=0))

    def debate(self, spec="pipeline", **settings):
        return polaris.concluded(self.harness(spec, **settings).run({"question": "Should we?"}))
