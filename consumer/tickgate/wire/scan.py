"""Vouches for most of a batch at once, by stepping through all its messages a field at a time.

The scan rejects nothing. What it does not vouch for, be it damaged or merely unusual, goes to `Strict`.
So a verdict cannot depend on the batch, as long as the scan never vouches for what `Strict` would reject.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tickgate.wire.nodes import Node
from tickgate.wire.strict import MAX_ITEMS

FEW = 32
"""A step over fewer messages than this costs more than reading them one by one."""

Places = NDArray[np.int64]

_HIGH_BITS = np.array([int.from_bytes(b"\x80" * count) for count in range(9)], np.uint64)
_PADDING = bytes(32)


class Batch:
    """Messages end to end. A message in doubt has its place moved beyond them all, where it reads zeros."""

    def __init__(self, values: Sequence[bytes]) -> None:
        self.values = values
        self.sizes = np.fromiter(map(len, values), np.int64, len(values))
        self._ends = self.sizes.cumsum()
        self._starts = self._ends - self.sizes
        data = b"".join([*values, _PADDING])
        self._joined = memoryview(data)[: -len(_PADDING)]
        self._beyond = len(self._joined) + 1
        self._bytes = np.frombuffer(data, np.uint8)
        self._words: NDArray[np.uint64] = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))

    def join(self, rows: Places) -> bytes | memoryview:
        """The messages at these ascending rows, end to end."""
        if len(rows) == len(self.values):
            return self._joined
        gaps = np.flatnonzero(np.diff(rows) > 1)
        if len(gaps) > len(rows) // 8:
            return b"".join(map(self.values.__getitem__, rows.tolist()))
        starts, ends = self._starts[rows[np.append(0, gaps + 1)]], self._ends[rows[np.append(gaps, -1)]]
        return b"".join(self._joined[a:b] for a, b in zip(starts.tolist(), ends.tolist(), strict=True))

    def starting_with(self, prefix: bytes) -> NDArray[np.bool_]:
        found: NDArray[np.bool_] = self.sizes >= len(prefix)
        for at in range(0, len(prefix), 8):
            part = prefix[at : at + 8]
            found &= self._words[self._starts + at] & (1 << 8 * len(part)) - 1 == int.from_bytes(
                part, "little"
            )
        return found

    def vouched(self, root: Node, rows: Places, skip: int) -> NDArray[np.bool_]:
        """Which of these messages are surely one record after `skip` bytes. No part of `root` may be cut."""
        # Without cuts every item takes a byte, so a message of this size is within the limit on items.
        starts, ends = self._starts[rows], self._ends[rows]
        sound: NDArray[np.bool_] = self._step(root, starts + skip, ends) == ends
        sound &= ends - starts <= MAX_ITEMS
        return sound

    def _step(self, node: Node, at: Places, ends: Places) -> Places:
        if (width := node.width) is not None:
            return at + width
        if node.kind == "record":
            for child in node.children:
                at = self._step(child, at, ends)
            return at
        at = np.minimum(at, self._beyond)
        if node.kind in ("int", "long"):
            return self._integer(at, node.kind == "int")
        if node.kind == "boolean":
            return self._doubt(at + 1, self._bytes.take(at) > 1)
        if node.kind == "fixed":
            return self._decimal(at, np.full_like(at, node.size), node.precision)
        number, at = self._count(at)
        if node.kind == "enum":
            return self._doubt(at, number >= len(node.names))
        if node.kind == "union":
            return self._union(node, number, at, ends)
        if node.kind in ("array", "map"):
            return self._collection(node, number, at, ends)
        if node.logical == "decimal":
            return self._decimal(at, number, node.precision)
        return self._ascii(at, number, ends) if node.kind == "string" else at + number

    def _doubt(self, at: Places, doubted: NDArray[Any]) -> Places:
        at[doubted] = self._beyond
        return at

    def _count(self, at: Places) -> tuple[Places, Places]:
        """A length or an index, which is in doubt if it is negative or takes over two bytes."""
        first = self._bytes.take(at)
        if not (first & 0x81).any():
            return (first >> 1).astype(np.int64), at + 1
        long = first > 0x7F
        second = self._bytes.take(at + 1) * long
        number = (first & 0x7F) >> 1 | second.astype(np.int64) << 6
        return number, self._doubt(at + 1 + long, (first & 1 > 0) | (second > 0x7F) | (long & (second == 0)))

    def _integer(self, at: Places, narrow: bool) -> Places:
        stops = ~self._words[at] & _HIGH_BITS[8]
        size = np.bitwise_count(stops ^ (stops - 1)) >> 3
        if not stops.all():
            ninth = stops == 0
            size += ninth
            size += ninth & (self._bytes.take(at + 8) > 0x7F)
        at = at + size
        last = self._bytes.take(at - 1)
        most, spare = (5, 0x0F) if narrow else (10, 0x01)
        return self._doubt(at, ((last == 0) & (size > 1)) | (size + (last > spare) > most))

    def _ascii(self, at: Places, sizes: Places, ends: Places) -> Places:
        after = self._doubt(at + sizes, self._words[at] & _HIGH_BITS.take(sizes, mode="clip") != 0)
        rows, done = np.flatnonzero((sizes > 8) & (after <= ends)), 8
        while len(rows) >= FEW:
            left = sizes[rows] - done
            self._doubt(after, rows[self._words[at[rows] + done] & _HIGH_BITS.take(left, mode="clip") != 0])
            rows, done = rows[left > 8], done + 8
        return self._doubt(after, rows)

    def _decimal(self, at: Places, sizes: Places, precision: int) -> Places:
        high, low = self._words[at].byteswap(), self._words[at + 8].byteswap()
        sign = (high.view(np.int64) >> 63).view(np.uint64)
        bits = (8 * sizes.clip(1, 16)).astype(np.uint64)
        spill = np.maximum(bits, 64) - 64
        magnitude = ((high ^ sign) >> (64 + spill - bits)) * 2.0**spill + ((low ^ sign) >> (64 - spill))
        # The margin covers the rounding of floats.
        near = magnitude + 1 >= 10.0 ** min(precision, 40) * (1 - 1e-9)
        return self._doubt(at + sizes, near | (sizes < 1) | (sizes > 16))

    def _union(self, node: Node, index: Places, at: Places, ends: Places) -> Places:
        at = self._doubt(at, index >= len(node.children))
        for place, branch in enumerate(node.children):
            if branch.kind != "null":
                chosen = index == place
                if chosen.all():
                    return self._step(branch, at, ends)
                if len(rows := np.flatnonzero(chosen)):
                    at[rows] = self._step(branch, at[rows], ends[rows])
        return at

    def _collection(self, node: Node, counts: Places, at: Places, ends: Places) -> Places:
        """Writers put all items in one block. More blocks are left in doubt."""
        item = node.children[0] if node.kind == "array" else Node("record", [Node("string"), *node.children])
        filled = counts > 0
        if (width := item.width) is not None:
            at += counts * width
        else:
            rows, done = np.flatnonzero(filled), 0
            while len(rows) >= FEW:
                own = ends[rows]
                reached = at[rows] = self._step(item, at[rows], own)
                done += 1
                rows = rows[(counts[rows] > done) & (reached <= own)]
            at = self._doubt(at, rows)
        return self._doubt(at + filled, filled & (self._bytes.take(at, mode="clip") != 0))
