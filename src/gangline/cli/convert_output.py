"""Converted queues, as YAML with comments or as a JSON list."""

import yaml

from gangline.cli.terminal import warn, write_json
from gangline.engine.api import Engine
from gangline.formats.errors import InputError
from gangline.formats.kueue.objects import KueueObjects
from gangline.formats.kueue.queues import Converter
from gangline.formats.text import printable
from gangline.model.cluster import Namespace
from gangline.render.conversion import Converted, as_manifest, convert


def print_json(engine: Engine, kueue: KueueObjects) -> None:
    write_json({"apiVersion": "v1", "kind": "List", "items": [each.manifest for each in _converted(engine, kueue)]})


def print_yaml(engine: Engine, kueue: KueueObjects) -> None:
    for each in _converted(engine, kueue):
        print("---")
        for line in (f"From {each.source}", *each.losses, *each.steps):
            print(f"# {printable(line)}")
        print(yaml.safe_dump(each.manifest, sort_keys=False), end="")


def _converted(engine: Engine, kueue: KueueObjects) -> list[Converted]:
    sources, merged = engine.foreign_queues()
    converted = list(convert(sources, merged))
    names = {each.manifest["metadata"]["name"] for each in converted}
    namespaces = {each.name: each.labels for each in engine.objects() if isinstance(each, Namespace)}
    for made in Converter(kueue, engine.nodes(), namespaces, engine.settings, engine.is_gpu).conversions():
        if made.queue.name in names:
            raise InputError(
                f"{made.source} has the name of another scheduler's queue; convert them from separate files"
            )
        converted.append(as_manifest(made))
    for key, local in kueue.local_queues.items():
        if local.spec.cluster_queue not in kueue.cluster_queues:
            warn(f"LocalQueue {key} is left out, since there is no ClusterQueue {local.spec.cluster_queue}")
    if not converted:
        raise InputError("there is no Queue of Volcano's or KAI's to convert, and no ElasticQuota or ClusterQueue")
    used = {each.source for each in converted}
    for source in sources:
        if source.queue and source.key not in used:
            warn(f"{source.key} is left out, since another queue has its name")
    for each in converted:
        for line in (*each.losses, *each.steps):
            warn(f"{each.source}: {line}")
    return converted
