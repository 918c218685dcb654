"""Converted queues, as YAML with comments or as a JSON list."""

import yaml

from gangline.cli.terminal import warn, write_json
from gangline.engine.cluster.state import ClusterState
from gangline.engine.gangs.queues import merge
from gangline.formats.errors import InputError
from gangline.formats.text import printable
from gangline.render.conversion import Converted, convert


def print_json(ledger: ClusterState) -> None:
    write_json({"apiVersion": "v1", "kind": "List", "items": [each.manifest for each in _converted(ledger)]})


def print_yaml(ledger: ClusterState) -> None:
    for each in _converted(ledger):
        print("---")
        for line in (f"From {each.source}", *each.losses, *each.steps):
            print(f"# {printable(line)}")
        print(yaml.safe_dump(each.manifest, sort_keys=False), end="")


def _converted(ledger: ClusterState) -> list[Converted]:
    sources = ledger.queue_sources.foreign.values()
    converted = list(convert(sources, merge({}, sources)))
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
