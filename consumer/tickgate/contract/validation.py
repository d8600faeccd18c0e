"""Turns pydantic's findings into messages with a line and a cause."""

from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tickgate.contract.document import Document, Place
from tickgate.contract.refusal import nearest
from tickgate.errors import ContractError

Model = TypeVar("Model", bound=BaseModel)

MAX_PROBLEMS = 10

_EXPECTED = {
    "model_type": "keys and values",
    "dict_type": "keys and values",
    "tuple_type": "a list",
    "list_type": "a list",
    "string_type": "text",
    "bool_type": "true or false",
    "int_type": "a whole number",
}


def validate(model: type[Model], data: Any, document: Document, place: Place = ()) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        found = error.errors(include_url=False)
    # A misspelt key also shows as a missing one.
    found = [problem for problem in found if problem["type"] == "extra_forbidden"] or found
    causes: dict[Place, list[str]] = {}
    for problem in found:
        spot = _spot(data, problem["loc"])
        causes.setdefault((*place, *spot), []).append(_cause(model, problem, spot))
    spots = sorted(causes, key=document.line)[:MAX_PROBLEMS]
    raise ContractError(
        "\n".join(document.problem(spot, ", or ".join(dict.fromkeys(causes[spot]))) for spot in spots)
    )


def unknown_key(key: str, value: Any, known: list[str]) -> str:
    if value is None and not key.isidentifier():
        return f"unknown key '{key}'; inside {{ }}, put a value that has a comma in quotes"
    return f"unknown key '{key}'{nearest(key, known)}"


def _spot(data: Any, location: Place) -> Place:
    """The parts of pydantic's location that are in the document; the others name a union's branches."""
    spot = []
    for part in location:
        if (isinstance(data, dict) and part in data) or (isinstance(data, list) and part in range(len(data))):
            data = data[part]  # type: ignore[index]
            spot.append(part)
    return tuple(spot)


def _cause(model: type[BaseModel], problem: ErrorDetails, spot: Place) -> str:
    kind, seen = problem["type"], problem["input"]
    if kind == "extra_forbidden":
        return unknown_key(str(spot[-1]), seen, _keys(model, spot[:-1]))
    if kind == "missing":
        return f"the key '{problem['loc'][-1]}' is required"
    if kind == "value_error":
        return str(problem["ctx"]["error"])
    shown = "nothing" if seen is None else repr(seen)[:60]
    if kind in _EXPECTED:
        return f"needs {_EXPECTED[kind]}, not {shown}"
    return f"{problem['msg'].removeprefix('Input ')}, not {shown}"


def _keys(model: type[BaseModel], spot: Place) -> list[str]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    if not spot or spot[0] not in fields:
        return _keys(model, spot[1:]) if spot else list(fields)
    annotation = fields[str(spot[0])].annotation
    inner = next(_models(annotation), model)
    return _keys(inner, spot[2:] if get_args(annotation)[:1] == (str,) else spot[1:])


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)
