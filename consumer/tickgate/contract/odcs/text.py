"""YAML that reads the same under 1.1, which most ODCS tools use, and under 1.2."""

import io
import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

_TAG = "tag:yaml.org,2002:"
_WORDS = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, value: str) -> Any:
        plain = re.match(r"[A-Za-z]|[0-9]+ ?[a-z%]+$", value) and value.lower() not in _WORDS
        plain = plain and not re.fullmatch(r"0[xb][a-f]+", value)
        return self.represent_scalar(
            f"{_TAG}str", value, '"' if not value.isprintable() else None if plain else "'"
        )

    def number(self, value: float) -> Any:
        node = self.represent_float(value)
        node.value = re.sub(r"^(-?[0-9]+)e", r"\1.0e", node.value)  # to 1.1, 1e-05 is text
        return node

    def items(self, value: Any) -> Any:
        flat = not any(isinstance(item, dict | list | tuple) for item in value)
        return self.represent_sequence(
            f"{_TAG}seq", value, flat and all("?" not in str(item) for item in value)
        )


_Representer.add_representer(str, _Representer.text)
_Representer.add_representer(float, _Representer.number)
_Representer.add_representer(list, _Representer.items)
_Representer.add_representer(tuple, _Representer.items)


def to_yaml(document: dict[str, Any]) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 2**20
    yaml.indent(mapping=2, sequence=4, offset=2)
    text = io.StringIO()
    yaml.dump(document, text)
    return text.getvalue()
