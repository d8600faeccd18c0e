"""The Open Data Contract Standard, version 3: `read` translates from it, and `write` into it."""
