"""`gangline explain`: from a name to the pods and PodGroups that it means."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple

from gangline.cli.owner_names import ANY_KIND, kind_and_key, kinds_meant_by, objects_above, owners_of
from gangline.engine.api import Engine
from gangline.formats.errors import InputError
from gangline.model.owners import Job, PodGroup, Replicated, Workload
from gangline.model.pods import Phase, Pod


class _Target(NamedTuple):
    namespace: str | None
    kind: str | None
    name: str

    def names(self, kind: str, name: str) -> bool:
        return name == self.name and (self.kind in (None, kind) or (kind == ANY_KIND and self.kind != "pod"))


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
    """The pod of that name, or the pods of such a gang or job. With no name, all of ours that wait or are stalled.

    Also the PodGroups, of those, that have no pods, and the jobs that Kueue holds.
    """
    if name is None:
        (pods, empty, held), stalled = _all_in(engine, namespace), engine.stalled_gangs.values()
        idle = {pod.key for gang in stalled for pod in gang.running}
        return Selection([p for p in pods if (p.waits and engine.is_ours(p)) or p.key in idle], empty, held)
    targets = _targets(engine, name, namespace)
    for target in targets:
        if any(found := _named(engine, target)):
            return found
    raise _not_found(engine, targets)


def _targets(engine: Engine, text: str, namespace: str | None) -> list[_Target]:
    """What NAME, NAMESPACE/NAME, KIND/NAME or NAMESPACE/KIND/NAME may mean. A namespace may be named like a kind."""
    *before, name = text.split("/", 2)
    if not before:
        return [_Target(namespace, None, name)]
    kinds = kinds_meant_by(before[-1], engine.settings)
    if len(before) == 2 and not kinds:
        raise InputError(f"{before[1][:80]} is not a kind that gangline knows; give a pod's or a gang's name")
    if len(before) == 2:
        return [_Target(before[0], kind, name) for kind in kinds]
    is_a_namespace = not kinds or any(pod.namespace == before[0] for pod in engine.pods.values())
    return [_Target(before[0], None, name)] * is_a_namespace + [_Target(namespace, kind, name) for kind in kinds]


def _all_in(engine: Engine, namespace: str | None) -> Selection:
    pods = [p for _, p in sorted(engine.pods.items()) if namespace in (None, p.namespace) and not p.is_placeholder]
    linked = {pod.link.group for pod in pods if pod.link}
    groups = (group for key, group in sorted(engine.pod_groups.items()) if key not in linked)
    held = sorted(job for job in _held_by_kueue(engine) if namespace in (None, job.key.partition("/")[0]))
    return Selection(pods, [group for group in groups if namespace in (None, group.gang.namespace)], held)


def _named(engine: Engine, target: _Target) -> Selection:
    (_, kind, name), (pods, groups, jobs) = target, _all_in(engine, target.namespace)
    empty = [group for group in groups if group.gang.name == name and kind in (None, "podgroup")]
    held = [job for job in jobs if job.key.partition("/")[2] == name and kind in (None, job.kind.lower(), "vcjob")]
    named = [pod for pod in pods if kind is None and name in (pod.name, pod.membership.gang.name)]
    if not named and not empty:
        named = [pod for pod in pods if any(target.names(*owner) for owner in owners_of(engine, pod))]
    return Selection(named, empty, held)


def _not_found(engine: Engine, targets: list[_Target]) -> InputError:
    for owner in (each for each in engine.objects() if isinstance(each, Job | Replicated | Workload)):
        kind, key = kind_and_key(owner)
        namespace, _, name = key.partition("/")
        if any(each.namespace in (None, namespace) and each.names(kind, name) for each in targets):
            subject = f"{owner.key.rpartition(' ')[0] or 'Job'} {key}"
            return InputError(f"{subject} has no pods just now; `kubectl describe {kind}` tells why")
    within, wanted, name = targets[0]
    pods = (pod for pod in _all_in(engine, within).pods if pod.waits)
    known = sorted({text for pod in pods for text in (pod.name, pod.membership.gang.name)})
    close = [text for text in known if text.startswith(f"{name}-")] or get_close_matches(name, known, n=1)
    where, hint = f" in namespace {within}" * bool(within), f"; did you mean {close[0]}?" if close else ""
    return InputError(f"there is no {wanted or 'pod or gang'} named {name}{where}{hint}")


def kueue_queue_of(engine: Engine, pod: Pod) -> str:
    """The LocalQueue for which the pod's owner is suspended, as that of a manifest may be."""
    return next((each.kueue_queue for each in objects_above(engine, pod) if each.kueue_queue), "")


def _held_by_kueue(engine: Engine) -> Iterator[Held]:
    """Leaves out those that have pods, that another of them has made, or that name only other schedulers."""
    owners = [each for each in engine.objects() if isinstance(each, Job | Workload) and each.kueue_queue]
    pods = [pod for pod in engine.pods.values() if not pod.is_placeholder and pod.phase is Phase.ACTIVE and owners]
    with_pods = {pod.controller for pod in pods} | {each.uid for pod in pods for each in objects_above(engine, pod)}
    held = {each.uid for each in owners}
    for each in owners:
        kind, _, key = each.key.rpartition(" ")
        schedulers = each.schedulers if isinstance(each, Workload) else None
        is_ours = not schedulers or schedulers & engine.settings.scheduler_names
        if is_ours and each.finished is None and each.uid not in with_pods and each.controller not in held:
            yield Held(key, kind or "Job", each.kueue_queue)
