"""From real ticks to a schema and a commented contract that they pass."""

from tickgate.draft.drafting import Draft, draft, draft_sample
from tickgate.draft.roles import Given

__all__ = ["Draft", "Given", "draft", "draft_sample"]
