"""How logs, metrics and the demo learn what the gate has done."""

from tickgate.stream.output import Output
from tickgate.stream.partition import Partition


class Watcher:
    """Called on the gate's own thread, so it must be quick."""

    def committed(self, outputs: list[Output], seconds: float) -> None:
        """These outputs are now visible; their transaction took this long."""

    def dropped(self, part: Partition) -> None:
        """The gate no longer has this partition."""
