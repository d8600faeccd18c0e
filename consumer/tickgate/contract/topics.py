"""The names of a dataset's topics."""

import re
from dataclasses import fields, replace

from tickgate.contract.contract import Contract, Topics
from tickgate.contract.model import TopicsSpec
from tickgate.contract.refusal import Refused
from tickgate.errors import InputError


def name_topics(prefix: str, given: TopicsSpec) -> Topics:
    names: dict[str, str] = {}
    roles: dict[str, str] = {}
    for role in (field.name for field in fields(Topics)):
        name = names[role] = f"{prefix}.{role}" if getattr(given, role) is None else getattr(given, role)
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name) or name in (".", ".."):
            raise Refused(
                role, f"'{name}' is not a topic's name: use up to 249 letters, digits, '.', '_' and '-'"
            )
        # Kafka refuses two topics whose names differ only by '.' and '_'.
        if (other := roles.setdefault(name.replace(".", "_"), role)) != role:
            raise Refused(
                role if getattr(given, role) else other, f"{other} and {role} cannot share the topic '{name}'"
            )
    return Topics(**names)


def with_backfill(contract: Contract, name: str) -> Contract:
    """The same contract on the topics `<dataset>.NAME.<role>`."""
    if not re.fullmatch(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,36}", name):
        raise InputError(f"'{name}' cannot name a backfill: use up to 37 letters, digits, '.', '_' and '-'")
    topics = name_topics(f"{contract.dataset}.{name}", TopicsSpec())
    if shared := set(vars(topics).values()) & set(vars(contract.topics).values()):
        raise InputError(f"the backfill '{name}' would use the live topic {min(shared)}")
    return replace(contract, topics=topics)
