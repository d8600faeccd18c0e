"""Matching a table's column names to a contract's."""

from collections.abc import Collection

from tickgate.contract.text.header import fold
from tickgate.errors import InputError

__all__ = ["fold", "match_names"]


def match_names(name: str, columns: Collection[str], wanted: dict[str, tuple[str, ...]]) -> dict[str, str]:
    """The column for each wanted name that has one. `wanted` gives each name's aliases.

    Exact names go first, since feeds do have both `t` and `T`.
    """
    found = {field: field for field in wanted if field in columns}
    for spelling in (str, fold):
        for field, aliases in wanted.items():
            if field in found:
                continue
            spellings = {spelling(each) for each in (field, *aliases)}
            fits = [each for each in columns if spelling(each) in spellings and each not in found.values()]
            if len(fits) > 1:
                raise InputError(
                    f"{name}: columns {fits[0]!r} and {fits[1]!r} could both be {field}; rename one"
                )
            if fits:
                found[field] = fits[0]
    return found
