"""What a check found."""

from dataclasses import asdict, dataclass, field
from typing import Any

import tickgate


@dataclass(frozen=True)
class Sample:
    """A rejected row, as an example of a rule."""

    row: int
    place: str
    reason: str


@dataclass
class Report:
    contract: str
    fingerprint: str
    files: list[str]
    clean: int = 0
    quarantined: int = 0
    held: int = 0
    unread: int = 0
    """Rows behind a halt."""
    violations: dict[str, int] = field(default_factory=dict)
    events: list[dict[str, Any]] = field(default_factory=list)
    events_omitted: int = 0
    """Alerts and their endings beyond the number that a report keeps."""
    not_run: dict[str, str] = field(default_factory=dict)
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return self.clean + self.quarantined + self.held + self.unread

    @property
    def passed(self) -> bool:
        return self.clean == self.rows

    def as_json(self) -> dict[str, Any]:
        head = {"contract": self.contract, "fingerprint": self.fingerprint, "runner": tickgate.__version__}
        body = asdict(self)
        files = body.pop("files")
        return head | {"rows": self.rows} | body | {"files": files}
