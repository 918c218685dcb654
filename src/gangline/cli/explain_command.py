"""`gangline explain`: from a name to the pods and PodGroups that it means."""

from collections.abc import Iterator
from difflib import get_close_matches

from gangline.engine.api import Engine
from gangline.formats.errors import InputError
from gangline.model.owners import PodGroup
from gangline.model.pods import Pod

_KUBECTL_KINDS = ("pod", "pods", "po", "job", "job.batch", "deployment", "deploy", "statefulset", "sts")


def select(engine: Engine, name: str | None, namespace: str | None) -> tuple[list[Pod], list[PodGroup]]:
    """The pod of that name, or the members of such a gang or Job. With no name, all of ours that wait or are stalled.

    Also the PodGroups, of those, that have no pods.
    """
    if name and "/" in name:
        prefix, name = name.split("/", 1)
        if prefix not in _KUBECTL_KINDS or any(pod.namespace == prefix for pod in engine.pods.values()):
            namespace = prefix
    pods = [
        pod for _, pod in sorted(engine.pods.items()) if namespace in (None, pod.namespace) and not pod.is_placeholder
    ]
    linked = {pod.link.group for pod in pods if pod.link}
    empty = [
        group
        for key, group in sorted(engine.pod_groups.items())
        if key not in linked and namespace in (None, group.gang.namespace) and name in (None, group.gang.name)
    ]
    if name is None:
        stalled = {pod.key for gang in engine.stalled_gangs.values() for pod in gang.running}
        return [pod for pod in pods if (pod.waits and engine.is_ours(pod)) or pod.key in stalled], empty
    named = [pod for pod in pods if name in (pod.name, pod.membership.gang.name)]
    if not named and not empty:
        named = [pod for pod in pods if name in _owners_names(engine, pod)]
    if not named and not empty:
        if job := engine.job(f"{namespace or 'default'}/{name}"):
            raise InputError(f"Job {job.key} has no pods just now; `kubectl describe job` tells why")
        known = {text for pod in pods if pod.waits for text in (pod.name, pod.membership.gang.name)}
        longer = sorted(text for text in known if text.startswith(f"{name}-"))
        hint = "".join(
            f"; did you mean {close}?" for close in longer[:1] or get_close_matches(name, sorted(known), n=1)
        )
        raise InputError(
            f"there is no pod or gang named {name}{f' in namespace {namespace}' if namespace else ''}{hint}"
        )
    return named, empty


def _owners_names(engine: Engine, pod: Pod) -> Iterator[str]:
    """The names of what made the pod. A Job's pods need not be a gang, and its object need not be in the input."""
    if pod.link:
        yield pod.link.owner_group.name
    if job := engine.job(pod.controller):
        yield job.key.partition("/")[2]
