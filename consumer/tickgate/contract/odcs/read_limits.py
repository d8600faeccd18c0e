"""A property's `logicalTypeOptions`, `enum` and custom property, as rules."""

from datetime import datetime, time
from typing import Any
from zoneinfo import ZoneInfo

from tickgate.contract.odcs.draft import Draft, Node
from tickgate.contract.odcs.types import Avro, logical_type, longest
from tickgate.contract.odcs.words import BOUNDS, column, whole

_SIZES = {
    "minLength": "length({}) >= {}",
    "maxLength": "length({}) <= {}",
    "minItems": "array_length({}) >= {}",
    "maxItems": "array_length({}) <= {}",
}
_UUID = "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
_IDLE = {"minLength": 0, "minItems": 0, "minProperties": 0, "uniqueItems": False}
_OF_THE_TYPE = ("required", "timezone", "defaultTimezone")


def read(draft: Draft, node: Node, avro: Avro, path: str, reach: str | None, symbols: Node | None) -> None:
    """`reach` is `field`, `item` (of an array of single values), or None where no rule can read the value."""
    options, ours = node["logicalTypeOptions"].entries(), node.ours().entries()
    if options and node["logicalType"].value in ("boolean", "map"):
        raise node["logicalTypeOptions"].refuse(f"a {node['logicalType'].value} has no options")
    size = longest(node["physicalType"].value)
    if size and ("maxLength" not in options or size < options["maxLength"].value):
        options["maxLength"] = Node(size, node["physicalType"].place)
    if node["logicalType"].value == "number" and avro["type"] == "string":
        ours["as"] = Node("decimal", node["logicalType"].place)
        if size:
            raise node["physicalType"].refuse("tickgate cannot enforce the length of a number: write string")
    if node["enum"] and node["enum"] != symbols:
        options["enum"] = node["enum"]
    if reach == "field" and avro.get("logicalType", "").startswith("local"):
        draft.zones[path] = options.get("defaultTimezone") or Node("UTC", node.place)
    for key, given in ours.items():
        with draft.noting():
            if key != "avro" and not (key == "multipleOf" and key in options):
                _need(reach == "field", key, given)
                draft.put(("fields", path, key), given)
    for key, given in options.items():
        with draft.noting():
            if key not in _OF_THE_TYPE and _IDLE.get(key) != given.value:
                _option(draft, node, avro, path, reach, key, given)


def _option(
    draft: Draft, node: Node, avro: Avro, path: str, reach: str | None, key: str, given: Node
) -> None:
    if key == "format":
        if check := _format(given, avro, column(path)):
            _need(reach == "field", key, given)
            draft.add_rule(f"{path}.format", {"check": check}, given)
        return
    _need(reach == "field" or (reach == "item" and key in (*BOUNDS, "pattern", "enum")), key, given)
    if key in BOUNDS:
        draft.put(("fields", path, BOUNDS[key]), Node(_bound(given, node, avro), given.place))
    elif key == "pattern":
        draft.put(("fields", path, key), Node(whole(given.value), given.place))
    elif key == "enum":
        draft.put_values(path, [entry["value"] for entry in given], given)
    elif key in _SIZES:
        draft.add_rule(f"{path}.{key}", {"check": _SIZES[key].format(column(path), given.value)}, given)
    elif key == "multipleOf":
        more = node.ours()[key]
        draft.add_rule(
            f"{path}.{key}", {"grid": path if more else column(path), "step": given.value}, given, more
        )
    else:
        raise given.refuse(f"tickgate cannot enforce {key}")


def _need(within_reach: bool, key: str, given: Node) -> None:
    if not within_reach:
        raise given.refuse(f"tickgate cannot enforce {key} at this place inside an array or map")


def _format(given: Node, avro: Avro, name: str) -> str | None:
    """The condition that a format sets, beyond what the type sees to. That of a time is for its text only."""
    form, logical = given.value, logical_type(avro)
    if logical in ("date", "time", "timestamp") or form in ("f32", "f64", "password", "binary"):
        return None
    if logical == "string":
        if form == "uuid":
            return f"regexp_like({name}, '{_UUID}')"
        raise given.refuse(f"tickgate cannot enforce the format {form}: give a pattern in its place")
    signed, bits = form[0] == "i", int(form[1:])
    if bits >= {"int": 32, "long": 64}.get(avro["type"], 128):
        return None if signed else f"{name} >= 0"
    low = -(2 ** (bits - 1)) if signed else 0
    return f"{name} between {low} and {low + 2**bits - 1}"


def _bound(given: Node, node: Node, avro: Avro) -> Any:
    logical, zone = avro.get("logicalType", ""), node["logicalTypeOptions"]["defaultTimezone"]
    try:
        if logical.startswith("time-"):
            at = time.fromisoformat(given.value)
            if at.utcoffset():
                raise given.refuse("an Avro time of day has no offset")
            micros = ((at.hour * 60 + at.minute) * 60 + at.second) * 10**6 + at.microsecond
            return micros if logical == "time-micros" else micros / 1000
        if (
            zone
            and logical.startswith("timestamp")
            and not (day := datetime.fromisoformat(given.value)).tzinfo
        ):
            return day.replace(tzinfo=_zone(zone)).isoformat()
    except ValueError:
        raise given.refuse(f"'{given.value}' is not written as in ISO 8601") from None
    return given.value


def _zone(zone: Node) -> ZoneInfo:
    try:
        return ZoneInfo(zone.value)
    except (KeyError, ValueError, OSError):
        raise zone.refuse(f"'{zone.value}' is not a time zone such as Europe/London") from None
