"""`tickgate contract test` and `coverage`."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from tickgate.cli import options
from tickgate.cli.text import count, plain

if TYPE_CHECKING:
    from tickgate.contract.contract import Contract
    from tickgate.proving.coverage import Coverage
    from tickgate.proving.report import Proof

Contracts = Annotated[
    list[str] | None, Argument(metavar="[CONTRACT]...", help="Default: the newest version of every dataset.")
]

_WORDS = {
    "no_fixture": "no fixture",
    "never_fails": "can never fail",
    "never_passes": "can never pass",
    "cannot_run": "cannot run",
    "alerts": "only alerts",
}
_PLACES = {"ci": "producer's CI", "gate": "gate", "audit": "audit"}


def register(app: typer.Typer) -> None:
    app.command()(test)
    app.command()(coverage)


def test(
    contracts: Contracts = None,
    out: Annotated[
        Path | None, Option("--out", metavar="DIR", help="Write the cases, for producers' tests.")
    ] = None,
    as_json: options.Json = False,
    registry: options.Registry = options.DEFAULT_REGISTRY,
) -> None:
    """Prove with the engine that each rule passes some ticks and fails others."""
    from tickgate.proving.prove import prove
    from tickgate.proving.written import write_cases

    loaded, proofs = _load(contracts, registry), []
    for contract in loaded:
        proofs.append(prove(contract))
        for line in () if as_json else _proof_lines(proofs[-1]):
            print(plain(line), flush=True)
    folders = write_cases(proofs, out, [path for each in loaded for path in each.files]) if out else []
    passed = all(proof.passed for proof in proofs)
    if as_json:
        print(json.dumps({"passed": passed, "contracts": [proof.as_json() for proof in proofs]}))
    elif folders:
        print(plain(f"wrote the cases to {', '.join(map(str, folders))}"))
    raise typer.Exit(0 if passed else 1)


def coverage(
    contracts: Contracts = None,
    as_json: options.Json = False,
    registry: options.Registry = options.DEFAULT_REGISTRY,
) -> None:
    """Show each rule's fixture, and whether it blocks, only alerts or cannot run in each place."""
    from tickgate.proving.coverage import coverage as cover

    found = [cover(contract) for contract in _load(contracts, registry)]
    if as_json:
        complete = all(each.complete for each in found)
        print(json.dumps({"complete": complete, "contracts": [each.as_json() for each in found]}))
    else:
        print("\n\n".join("\n".join(map(plain, _coverage_lines(each))) for each in found))


def _load(names: list[str] | None, registry: Path) -> "list[Contract]":
    from tickgate.contract.export import newest
    from tickgate.contract.registry import resolve

    return [resolve(name, registry) for name in dict.fromkeys(names)] if names else newest(registry)


def _proof_lines(proof: "Proof") -> Iterator[str]:
    tally = Counter(result.status for result in proof.rules)
    counts = ", ".join(f"{number} {_WORDS.get(status, status)}" for status, number in tally.most_common())
    own = f"; {count(len(proof.own), 'own case')} passed" if proof.own else ""
    yield f"{proof.contract} {'passed' if proof.passed else 'FAILED'}: of {len(proof.rules)} rules, {counts}{own}"
    alike: dict[tuple[str, str], list[str]] = {}
    for result in proof.rules:
        if result.why:
            alike.setdefault((result.status, result.why), []).append(result.rule)
    for (status, why), rules in alike.items():
        yield f"  {_WORDS.get(status, status):<14}  {', '.join(rules)}: {why}"
    yield from (f"  {problem}" for problem in proof.problems)
    if lacking := [
        each.rule for each in proof.rules if each.status == "no_fixture" and each.rule != "stream.broken"
    ]:
        named = ", ".join(lacking[:5]) + " and others" * (len(lacking) > 5)
        yield f"  To prove {named}, add cases to {proof.cases_file}"


def _coverage_lines(found: "Coverage") -> Iterator[str]:
    notes: dict[str, int] = {}

    def cell(word: str, note: str) -> str:
        return _WORDS.get(word, word) + (f" [{notes.setdefault(note, len(notes) + 1)}]" if note else "")

    rows = [[found.contract, "fixture", *_PLACES.values()]]
    for each in found.rules:
        reaches = (getattr(each, place) for place in _PLACES)
        rows.append([each.rule, cell(each.fixture, each.why), *(cell(r.effect, r.note) for r in reaches)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    yield ""
    yield from (f"[{number}] {note}" for note, number in notes.items())
    total = len(found.rules)
    running = ", ".join(f"{name} {total - len(found.gaps(place))}" for place, name in _PLACES.items())
    verdict = "Complete" if found.complete else "Partial"
    yield f"{verdict}: of {total} rules, {total - len(found.unproved)} are proved. Running in full: {running}."
