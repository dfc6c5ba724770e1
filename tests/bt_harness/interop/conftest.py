import threading

import pytest

from bt_harness import Library, NodeContext, Res


@pytest.fixture
def hanging():
    """A library whose `hang` says when it has started, and when it was halted."""
    library = Library()
    library.started, library.halted = threading.Event(), threading.Event()

    @library.action
    def hang(context: Res[NodeContext]):
        try:
            context.emit({"step": 1})
            library.started.set()
            while True:
                yield
        finally:
            library.halted.set()

    return library
