"""The JSON Schema of the settings file, made from its definition, by which Helm checks the chart's `settings`.

`python -m gangline.formats.settings_schema FILE` writes it into a chart's values.schema.json.
"""

import re
import sys
from pathlib import Path
from typing import Any

from msgspec import json

from gangline.formats.quantities import DURATION
from gangline.formats.settings import DURATION_KEYS, SettingsFile

Schema = dict[str, Any]

# The reader takes YAML's scalars as text, and the field says what they are. So `count: 1` and `searchBudget: "9"` hold.
_SCALARS: dict[str, Schema] = {
    "string": {"type": ["string", "number", "boolean"]},
    "integer": {"type": ["integer", "string"], "pattern": "^-?[0-9]+$"},
    "number": {"type": ["number", "string"], "pattern": "^-?[0-9][0-9.eE+-]*$"},
    "boolean": {"type": ["boolean", "string"], "pattern": "^([Tt]rue|TRUE|[Ff]alse|FALSE)$"},
}
_PROSE = ("title", "description", "default")


def settings_schema() -> Schema:
    (root,), definitions = json.schema_components([SettingsFile], ref_template="{name}")
    schema = _for_helm(root, definitions)
    for key in DURATION_KEYS:  # of numbers, only 0 needs no unit
        with_a_unit = {"type": "string", "pattern": f"^(?:{DURATION.pattern})$"}
        schema["properties"][key] = {"if": {"enum": [0, None]}, "else": with_a_unit}
    return schema


def _for_helm(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    """The schema with no references, which accepts each value in the spellings that the reader does."""
    if "$ref" in schema:
        return _for_helm(definitions[schema["$ref"]], definitions)
    if "anyOf" in schema:
        choices = [_for_helm(each, definitions) for each in schema["anyOf"] if each.get("type") != "null"]
        return choices[0] if len(choices) == 1 else {"anyOf": choices}
    made = {key: value for key, value in schema.items() if key not in _PROSE}
    for key in ("items", "additionalProperties"):
        if isinstance(made.get(key), dict):
            made[key] = _for_helm(made[key], definitions)
    for name, field in made.get("properties", {}).items():
        field = _for_helm(field, definitions)
        made["properties"] = made["properties"] | {name: field if name in made["required"] else _or_null(field)}
    return made | _SCALARS.get(made.get("type", ""), {})


def _or_null(schema: Schema) -> Schema:
    """Null is the same as absent, and is how Helm's users unset a value."""
    if "type" not in schema:
        return {"anyOf": [schema, {"type": "null"}]}
    return schema | {"type": [*(schema["type"] if isinstance(schema["type"], list) else [schema["type"]]), "null"]}


def with_settings(values_schema: bytes) -> bytes:
    """A chart's schema, with that of the settings as its last definition. The rest keeps its layout."""
    written, opening, _ = values_schema.partition(b'\n    "settingsFile": ')
    if not opening:
        raise ValueError("the schema must end with the definition settingsFile")
    text = json.format(json.encode(settings_schema()))
    text = re.sub(rb'\[\n[\s\w",]+\]', lambda words: json.format(words[0], indent=0), text)  # each list on one line
    return written + opening + text.replace(b"\n", b"\n    ") + b"\n  }\n}\n"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_bytes(with_settings(path.read_bytes()))
