"""Failures that a user can act on. Each carries the exit code that the command line gives it."""


class TickgateError(Exception):
    """The data or the contract fails."""

    exit_code = 1


class ContractError(TickgateError):
    """A contract does not load. The message starts with its file and line."""


class InputError(TickgateError):
    """A wrong call, or input that cannot be read."""

    exit_code = 2


class Unreachable(TickgateError):
    """A broker, registry or pager could not be reached, or would not let us in."""

    exit_code = 3


class Denied(Unreachable):
    """Kafka withholds a right, so waiting will not help."""
