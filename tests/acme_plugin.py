"""A plugin that adds one of everything. Tests install its text as a package."""

import os
import threading
from pathlib import Path

from bt_harness import Plugin

BEST = "tree guess -> n\n  action secret(8675309) -> n\n"


class Oracle:
    name = "oracle"

    def propose(self, search):
        from meta_harness.proposers import Proposal

        return [Proposal(BEST)]


class Acme(Plugin):
    name = "acme"

    def build(self, library):
        library.action(self.secret, pure=True)

    def secret(self, key: int) -> int:
        assert self.process == os.getpid()
        return 42 if key == 8675309 else 0

    def start(self):
        self.process, self.lock = os.getpid(), threading.Lock()
        self._note("start")

    def close(self):
        self._note("close")

    def _note(self, step):
        print(step)
        with Path(__file__).with_name("life.log").open("a") as log:
            log.write(f"{step} {self.process}\n")

    def providers(self):
        return {"acme": lambda config: lambda request: "from acme"}

    def proposers(self):
        return [Oracle()]

    def evaluators(self):
        return {"is-42": lambda harness, case: harness.run().outputs.get("n") == self.secret(8675309)}

    def routes(self):
        from fastapi import APIRouter

        router = APIRouter()
        router.get("/answer")(lambda: {"answer": self.secret(8675309)})
        return [router]

    def panels(self, run):
        from markupsafe import Markup

        return {"<Plain>": f"best <{run.best_id}>", "Rich": Markup("<b>bold</b>")}
