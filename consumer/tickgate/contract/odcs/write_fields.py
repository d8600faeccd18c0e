"""From an Avro schema and the rules of its fields to ODCS properties."""

from collections.abc import Mapping
from typing import Any

from tickgate.contract.contract import Contract
from tickgate.contract.odcs.draft import OURS
from tickgate.contract.odcs.types import Avro, logical_type, physical_type
from tickgate.contract.odcs.words import BOUNDS, anchored
from tickgate.contract.schema import Type

Element = dict[str, Any]

_ORDER = (
    *("name", "physicalName", "description", "logicalType", "physicalType", "required"),
    *("primaryKey", "primaryKeyPosition", "logicalTypeOptions", "properties", "items", "map", "quality"),
)


def custom(ours: Mapping[str, Any]) -> Element:
    return {"customProperties": [{"property": OURS, "value": dict(ours)}]} if ours else {}


def finished(element: Element) -> Element:
    """In the order in which people read it, with what was gathered under `tickgate` as a custom property."""
    done = {key: element[key] for key in _ORDER if element.get(key) not in (None, {}, [])}
    if "properties" in done:
        done["properties"] = [finished(child) for child in done["properties"]]
    if "items" in done:
        done["items"] = finished(done["items"])
    if "map" in done:
        done["map"] = {side: finished(child) for side, child in done["map"].items()}
    avro = {key: value for key, value in element.get("avro", {}).items() if value}
    return done | custom(element.get(OURS, {}) | ({"avro": avro} if avro else {}))


class Properties:
    """`table` is the schema object, and `fields` has its properties by path. Both are still to be `finished`."""

    def __init__(self, contract: Contract) -> None:
        self.fields: dict[str, Element] = {}
        self.has_map = False
        self._specs = {
            path: field.model_dump(exclude_defaults=True) for path, field in contract.spec.fields.items()
        }
        self._named: dict[str, tuple[Avro, str]] = {}
        self.table = self._type(
            dict(contract.schema.avro), Type("record", fields=contract.schema.fields), "", "", None
        )

    def _type(self, node: Any, held: Type, path: str, space: str, nullable: bool | None) -> Element:
        """`nullable` is None outside arrays and maps. Inside, it is that of the field which holds them."""
        avro, inner = self._resolve(node, space)
        physical = _physical(held)
        plain = physical_type(physical) or {}
        extra = {key: value for key, value in avro.items() if key not in plain or plain[key] != value}
        element: Element = {"logicalType": logical_type(plain), "physicalType": physical, "quality": []}
        element |= {"logicalTypeOptions": {}, "avro": {"type": extra}}
        if held.avro == "record":
            extra.pop("type", None)
            element["properties"] = [
                self._field(entry, field.type, f"{path}.{field.name}".removeprefix("."), inner, nullable)
                for entry, field in zip(extra.pop("fields"), held.fields, strict=True)
            ]
        elif held.items:
            allowed = self._specs.get(path, {}).get("nullable", False) if nullable is None else nullable
            branch, form = _branch(extra.pop("items" if held.avro == "array" else "values"))
            item = self._type(branch, held.items, path, space, allowed)
            item["avro"]["union"] = form != "none" and form
            self.has_map |= held.avro == "map"
            element |= (
                {"items": item}
                if held.avro == "array"
                else {"map": {"key": {"logicalType": "string"}, "value": item}}
            )
        elif held.avro == "enum":
            element["quality"].append(_valid(extra.pop("symbols")))
        if held.time_unit:
            element["logicalTypeOptions"]["timezone"] = not physical.startswith("local")
        return element

    def _resolve(self, node: Any, space: str) -> tuple[Avro, str]:
        """A type's definition as it must be written within `space`, and the namespace inside it."""
        avro: Avro = {"type": node} if isinstance(node, str) else node
        kind = avro["type"]
        if kind in ("record", "error", "enum", "fixed"):
            prefix, _, name = avro["name"].rpartition(".")
            inner = prefix or avro.get("namespace", space) or ""
            self._named[f"{inner}.{name}" if inner else name] = (avro, inner)
            return avro, inner
        if kind in ("array", "map", "boolean", "int", "long", "float", "double", "string", "bytes"):
            return avro, space
        avro, inner = self._named.get(f"{space}.{kind}") or self._named[kind]
        return avro | ({"namespace": inner} if inner != space else {}), inner

    def _field(self, entry: Avro, held: Type, path: str, space: str, nullable: bool | None) -> Element:
        spec = dict(self._specs.get(path, {})) if nullable is None else {"nullable": nullable}
        branch, form = _branch(entry["type"])
        element = self._type(branch, held, path, space, nullable)
        required = not spec.pop("nullable", False)
        extra = {key: value for key, value in entry.items() if key not in ("name", "type")}
        doc = extra.pop("doc") if isinstance(extra.get("doc"), str) else None
        element |= {"name": entry["name"], "required": required, "description": doc}
        element["avro"] |= {"field": extra, "union": form != ("none" if required else "null first") and form}
        if nullable is None:
            self.fields[path] = element
            _limits(element.get("items", element), spec)
        element[OURS] = spec
        return element


def _limits(element: Element, spec: Element) -> None:
    """Moves from `spec` to the property what ODCS has words for."""
    options = element["logicalTypeOptions"]
    if "as" in spec and element["physicalType"] == "string":
        del spec["as"]
        element["logicalType"] = "number"
    logical = element["logicalType"]
    fitting = {"number": (int, float), "integer": (int, float), "date": (str,), "timestamp": (str,)}
    for word, key in BOUNDS.items():
        if type(spec.get(key)) in fitting.get(logical, ()):
            options[word] = spec.pop(key)
    if "pattern" in spec and logical == "string":
        options["pattern"] = anchored(spec.pop("pattern"))
    if "zone" in spec and logical == "timestamp":
        options["defaultTimezone"] = spec.pop("zone")
    if "one_of" in spec:
        if element["physicalType"] == "enum":
            element["avro"]["type"]["symbols"] = element["quality"].pop()["arguments"]["validValues"]
        element["quality"].append(_valid(spec.pop("one_of")))


def _valid(values: Any) -> Element:
    return {
        "type": "library",
        "metric": "invalidValues",
        "arguments": {"validValues": list(values)},
        "mustBe": 0,
    }


def _physical(held: Type) -> str:
    if held.logical == "decimal":
        return f"decimal({held.precision},{held.scale})"
    return f"fixed({held.size})" if held.avro == "fixed" else held.logical or held.avro


def _branch(node: Any) -> tuple[Any, str]:
    """The type beside null, and the form of the union: its order decides the bytes."""
    if not isinstance(node, list):
        return node, "none"
    if len(node) == 1:
        return node[0], "alone"
    return (node[1], "null first") if node[0] in ("null", {"type": "null"}) else (node[0], "null last")
