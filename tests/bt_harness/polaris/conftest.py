import pytest

from tests.polaris_cast import Cast


@pytest.fixture
def cast():
    with Cast() as server:
        yield server
