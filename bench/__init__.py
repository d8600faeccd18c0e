"""`make bench`: the gate beside its peers, on one real broker and the same ticks."""
