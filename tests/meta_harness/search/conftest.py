import pytest

from bt_harness import Library, Res
from meta_harness import Proposal


@pytest.fixture
def steps():
    """A library of three actions that note their names, and `done(harness)`, which gives those of one run."""
    library = Library(builtins=False)
    for name in "abc":
        library.action(_noting(name), name=name)

    def done(harness):
        log = []
        harness.run(resources=[log])
        return "".join(log)

    library.done = done
    return library


def _noting(name):
    def step(log: Res[list]) -> None:
        log.append(name)

    return step


@pytest.fixture
def offering():
    """Makes a list of one proposer, which offers the given specs once."""

    class Offering:
        name = "mine"

        def __init__(self, specs):
            self.specs = list(specs)

        def propose(self, search):
            specs, self.specs = self.specs, []
            return [Proposal(spec, "because") for spec in specs]

    return lambda *specs: [Offering(specs)]
