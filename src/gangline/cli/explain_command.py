"""`gangline explain`: from a name to the pods and PodGroups that it means."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple

from gangline.engine.api import Engine
from gangline.formats.errors import InputError
from gangline.model.owners import Job, PodGroup, Workload
from gangline.model.pods import Phase, Pod

_KUBECTL_KINDS = ("pod", "pods", "po", "job", "job.batch", "deployment", "deploy", "statefulset", "sts")


class Held(NamedTuple):
    """A job that has no pods, since Kueue has yet to admit it."""

    key: str
    kind: str
    local_queue: str


class Selection(NamedTuple):
    """What there is to explain."""

    pods: list[Pod]
    empty_groups: list[PodGroup]
    held: list[Held]


def select(engine: Engine, name: str | None, namespace: str | None) -> Selection:
    """The pod of that name, or the members of such a gang or Job. With no name, all of ours that wait or are stalled.

    Also the PodGroups, of those, that have no pods, and the jobs that Kueue holds.
    """
    if name and "/" in name:
        prefix, name = name.split("/", 1)
        kinds = (each.key.partition(" ")[0].lower() for each in engine.objects() if isinstance(each, Workload))
        is_a_kind = prefix in _KUBECTL_KINDS or prefix.partition(".")[0].lower() in kinds
        if not is_a_kind or any(pod.namespace == prefix for pod in engine.pods.values()):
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
    held = sorted(
        job
        for job in _held_by_kueue(engine)
        if namespace in (None, job.key.partition("/")[0]) and name in (None, job.key.partition("/")[2])
    )
    if name is None:
        stalled = {pod.key for gang in engine.stalled_gangs.values() for pod in gang.running}
        return Selection([p for p in pods if (p.waits and engine.is_ours(p)) or p.key in stalled], empty, held)
    named = [pod for pod in pods if name in (pod.name, pod.membership.gang.name)]
    if not named and not empty:
        named = [pod for pod in pods if name in _owners_names(engine, pod)]
    if not named and not empty and not held:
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
    return Selection(named, empty, held)


def kueue_queue_of(engine: Engine, pod: Pod) -> str:
    """The LocalQueue for which the pod's owner is suspended, as that of a manifest may be."""
    owners: list[Job | Workload | None] = [engine.job(pod.controller), *_workloads_of(engine, pod)]
    return next((each.kueue_queue for each in owners if each and each.kueue_queue), "")


def _held_by_kueue(engine: Engine) -> Iterator[Held]:
    """Leaves out those that have pods, that another of them has made, or that name only other schedulers."""
    owners = [each for each in engine.objects() if isinstance(each, Job | Workload) and each.kueue_queue]
    pods = [pod for pod in engine.pods.values() if not pod.is_placeholder and pod.phase is Phase.ACTIVE and owners]
    with_pods = {pod.controller for pod in pods} | {each.uid for pod in pods for each in _workloads_of(engine, pod)}
    held = {each.uid for each in owners}
    for each in owners:
        kind, _, key = each.key.rpartition(" ")
        schedulers = each.schedulers if isinstance(each, Workload) else None
        is_ours = not schedulers or schedulers & engine.settings.scheduler_names
        if is_ours and each.finished is None and each.uid not in with_pods and each.controller not in held:
            yield Held(key, kind or "Job", each.kueue_queue)


def _workloads_of(engine: Engine, pod: Pod) -> list[Workload]:
    """The pod's workload, and the one that has made that, such as a TrainJob."""
    workload = engine.workload(pod.link.workload) if pod.link else None
    return [each for each in (workload, workload and engine.workload(workload.controller)) if each]


def _owners_names(engine: Engine, pod: Pod) -> Iterator[str]:
    """The names of what made the pod. A Job's pods need not be a gang, and its object need not be in the input."""
    if pod.link:
        yield pod.link.owner_group.name
    if job := engine.job(pod.controller):
        yield job.key.partition("/")[2]
    yield from (each.key.partition("/")[2] for each in _workloads_of(engine, pod))
