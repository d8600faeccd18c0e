"""Notices that a contract's files have changed, and loads them again."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tickgate.contract.contract import Contract
from tickgate.errors import TickgateError

Stamps = dict[Path, tuple[int, int, int] | None]


class Reloader:
    def __init__(
        self, contract: Contract, load: Callable[[], Contract], siblings: Callable[[Contract], list[Any]]
    ) -> None:
        self._load, self._siblings = load, siblings
        self.schemas = siblings(contract)
        """Those of the dataset's other versions."""
        self._files = set(contract.files)
        self._folders = {contract.path.parent}
        self._last: tuple[str, str, str | None, object] | str = _identity(contract)
        self._loaded = self._seen = self._stamps()

    def check(self, forced: bool = False) -> Contract | str | None:
        """The new contract, or why it does not load; None if there is nothing new.

        Files are read once they have stood still between two calls, since half of one may be valid too.
        """
        before, self._seen = self._seen, self._stamps()
        # A contract that failed may name files that are not watched, so it is tried until it loads.
        failing = isinstance(self._last, str)
        if not forced and (self._seen != before or (self._seen == self._loaded and not failing)):
            return None
        self._loaded = self._seen
        try:
            contract = self._load()
        except TickgateError as error:
            last, self._last = self._last, str(error)
            return str(error) if forced or last != self._last else None
        self._files = set(contract.files)
        last, self._last = self._last, _identity(contract)
        known, self.schemas = self.schemas, self._siblings(contract)
        return contract if forced or (last, known) != (self._last, self.schemas) else None

    def _stamps(self) -> Stamps:
        paths = self._files.union(*(folder.glob("*") for folder in self._folders))
        return {path: _stamp(path) for path in paths}


def _identity(contract: Contract) -> tuple[str, str, str | None, object]:
    return contract.name, contract.fingerprint, contract.reference_digest, contract.spec


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size, found.st_ino
