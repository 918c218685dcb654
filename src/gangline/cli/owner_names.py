"""`KIND/NAME`, as kubectl takes it: the spellings of each kind, and the objects that a pod belongs to."""

import re
from collections.abc import Iterator

from gangline.engine.api import Engine
from gangline.formats.kubernetes import keys
from gangline.formats.workloads.table import table_of
from gangline.model.owners import Job, Replicated, Workload
from gangline.model.pods import Pod
from gangline.model.settings import Settings

ANY_KIND = ""

_VOLCANO_JOB = "vcjob"  # its kind is Job too
_BUILT_IN = ("pod", "job", "cronjob", "deployment", "replicaset", "statefulset", "podgroup")
_SHORT_NAMES = {
    "po": "pod",
    "cj": "cronjob",
    "deploy": "deployment",
    "rs": "replicaset",
    "sts": "statefulset",
    "pg": "podgroup",
    "lws": "leaderworkerset",
    "sparkapp": "sparkapplication",
    "vj": _VOLCANO_JOB,
    _VOLCANO_JOB: _VOLCANO_JOB,
}
_MADE_BY_A_CRONJOB = re.compile(r"(.+)-\d{8,}")  # the minute for which it was scheduled


def kinds_meant_by(word: str, settings: Settings) -> tuple[str, ...]:
    """The kinds, in lower case and the likeliest first, that a word such as `jobs.batch` or `sts` may stand for."""
    spellings = {spelling: kind for kind in _BUILT_IN for spelling in (kind, f"{kind}s")} | _SHORT_NAMES
    for each in (each for row in table_of(settings.workloads).rows for each in row.kinds):
        spellings = dict.fromkeys((each.kind.lower(), each.plural), each.kind.lower()) | spellings
    name, _, group = word.lower().partition(".")
    if (kind := spellings.get(name)) != "job":
        return (kind,) if kind else ()
    return (_VOLCANO_JOB,) if "volcano" in group else ("job",) if group else ("job", _VOLCANO_JOB)


def kind_and_key(owner: Job | Replicated | Workload) -> tuple[str, str]:
    """Its kind as `kinds_meant_by` gives it, and its namespace/name."""
    kind, _, key = owner.key.rpartition(" ")
    return _VOLCANO_JOB if kind == "Job" else kind.lower() or "job", key


def owners_of(engine: Engine, pod: Pod) -> Iterator[tuple[str, str]]:
    """The kinds and names of the pod and of all that made it. An owner that is not in the input may be of any kind."""
    yield "pod", pod.name
    known, link = objects_above(engine, pod), pod.link
    named = [(kind, key.partition("/")[2]) for kind, key in map(kind_and_key, known)]
    if link and link.controller_kind == "Job" and link.owner_group.tie.startswith("Job "):
        named.append(("job", link.owner_group.name))
    yield from named
    yield from (
        ("cronjob", made[1]) for kind, name in named if kind == "job" and (made := _MADE_BY_A_CRONJOB.fullmatch(name))
    )
    if link is None:
        return
    if link.replicated:
        kind, name = link.replicated.partition(" ")[0].lower(), link.replicated.rpartition("/")[2]
        yield kind, name
        if kind == "deployment":
            yield "replicaset", f"{name}-{pod.labels.get(keys.TEMPLATE_HASH)}"
    if link.group:
        yield "podgroup", link.group.rpartition("/")[2]
    if link.workload and not engine.workload(link.workload):
        yield ANY_KIND, link.workload.rpartition("/")[2]
    elif not known and not link.replicated:
        yield link.controller_kind.lower(), link.owner_group.name


def objects_above(engine: Engine, pod: Pod) -> list[Job | Workload]:
    """The pod's Job and its workload, and the workloads that have made those, such as a TrainJob."""
    first = engine.job(pod.controller), engine.workload(pod.link.workload) if pod.link else None
    found = [each for each in first if each]
    for each in found:  # it grows meanwhile
        if (above := engine.workload(each.controller)) and above not in found:
            found.append(above)
    return found
