"""Which of an owner group's pods are left from an earlier run. They are no members, and are never bound."""

from collections.abc import Iterator, Sequence

from gangline.engine.gangs.directory import Lookups
from gangline.engine.gangs.members import is_live, link_of, part_of
from gangline.model.owners import Job, Workload
from gangline.model.pods import GangId, Pod


def workload_of(pod: Pod, lookups: Lookups) -> Workload | None:
    return lookups.find(Workload, _top_owner(pod, lookups)) or lookups.find(Workload, link_of(pod).workload)


def earlier_runs(pods: Sequence[Pod], lookups: Lookups) -> dict[str, str]:
    """By the key of each such pod, the name of its run."""
    by_workload: dict[GangId, list[Pod]] = {}
    for pod in pods:
        if gang := link_of(pod).workload_gang:
            by_workload.setdefault(gang, []).append(pod)
    earlier: dict[str, str] = {}
    for theirs in by_workload.values():
        if workload := workload_of(theirs[0], lookups):
            earlier.update(_disowned(theirs, workload, lookups))
        earlier.update(_of_other_runs([pod for pod in theirs if pod.key not in earlier]))
        earlier.update(_older_than_their_parent([pod for pod in theirs if pod.key not in earlier]))
    return earlier


def _top_owner(pod: Pod, lookups: Lookups) -> str:
    job = lookups.find(Job, pod.controller)
    return job.controller if job else pod.controller


def _disowned(pods: Sequence[Pod], workload: Workload, lookups: Lookups) -> Iterator[tuple[str, str]]:
    """The pods of an earlier object of the same name, of an earlier attempt, or of a Job that is being deleted."""
    kind = workload.key.partition(" ")[0]
    jobs = {uid: lookups.find(Job, uid) for uid in {pod.controller for pod in pods}}
    # Only where the chain of controllers can be followed: directly, or through a Job that is known.
    owners = {
        pod.key: _top_owner(pod, lookups)
        for pod in pods
        if link_of(pod).controller_kind == kind or jobs[pod.controller]
    }
    is_followed = workload.uid in owners.values()
    for pod in pods:
        link, job = link_of(pod), jobs[pod.controller]
        if is_followed and owners.get(pod.key, "") not in (workload.uid, ""):
            yield pod.key, f"{link.run} {owners[pod.key]}"
        elif (link.attempt is not None and link.attempt < workload.restarts) or (job and job.is_deleted):
            yield pod.key, link.run


def _of_other_runs(pods: Sequence[Pod]) -> Iterator[tuple[str, str]]:
    """The pods of all runs but the latest. Workers of an old revision can be made after the new one's leader."""
    if len({link_of(pod).run for pod in pods}) <= 1:
        return
    latest = max(
        (is_live(pod), not link.parent, link.attempt or 0, pod.created, link.run)
        for pod in pods
        for link in [link_of(pod)]
    )[-1]
    yield from ((pod.key, link_of(pod).run) for pod in pods if link_of(pod).run != latest)


def _older_than_their_parent(pods: Sequence[Pod]) -> Iterator[tuple[str, str]]:
    """The pods that were made for an earlier leader, and any others that their controller has made since."""
    children = [pod for pod in pods if link_of(pod).parent and pod.controller]
    made = {part_of(pod): pod.created for pod in pods if children and is_live(pod)}
    stale = {pod.controller for pod in children if pod.created < made.get(link_of(pod).parent, pod.created)}
    yield from ((pod.key, f"{link_of(pod).run} {pod.controller}") for pod in children if pod.controller in stale)
