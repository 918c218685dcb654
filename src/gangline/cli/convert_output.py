"""Converted queues, as YAML with comments or as a JSON list."""

import yaml

from gangline.cli.terminal import warn, write_json
from gangline.engine.api import Engine
from gangline.formats.errors import InputError
from gangline.formats.text import printable
from gangline.render.conversion import Converted, convert


def print_json(engine: Engine) -> None:
    write_json({"apiVersion": "v1", "kind": "List", "items": [each.manifest for each in _converted(engine)]})


def print_yaml(engine: Engine) -> None:
    for each in _converted(engine):
        print("---")
        for line in (f"From {each.source}", *each.losses, *each.steps):
            print(f"# {printable(line)}")
        print(yaml.safe_dump(each.manifest, sort_keys=False), end="")


def _converted(engine: Engine) -> list[Converted]:
    sources, merged = engine.foreign_queues()
    converted = list(convert(sources, merged))
    if not converted:
        raise InputError("there is no Queue of Volcano's or KAI's to convert, and no ElasticQuota")
    used = {each.source for each in converted}
    for source in sources:
        if source.queue and source.key not in used:
            warn(f"{source.key} is left out, since another queue has its name")
    for each in converted:
        for line in (*each.losses, *each.steps):
            warn(f"{each.source}: {line}")
    return converted
