from contextlib import ExitStack

import pytest

from tests.audit.story import Versioned


@pytest.fixture
def versioned(kafka, tmp_path):
    """Like `dataset`, with every version of the contract kept in a registry."""
    with ExitStack() as stack:
        yield lambda contract, **more: stack.enter_context(
            Versioned(kafka.bootstrap, tmp_path, contract, **more)
        )
