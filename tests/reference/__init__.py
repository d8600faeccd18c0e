"""A slow, obvious gate, written from docs/verdicts.md, and what it takes to hold the fast one to it."""
