"""A reason or an eviction as one namespace may see it: without the names of other namespaces' gangs."""

from msgspec.structs import replace

from gangline.model.plans import Eviction
from gangline.model.pods import Pod
from gangline.model.reasons import Cause, CauseKind, Unschedulable

ANOTHERS_POD = "another namespace's pod"
_ANOTHER = Cause(CauseKind.RESERVED, "a gang in another namespace")


def without_others_names(reason: Unschedulable, namespace: str) -> Unschedulable:
    def hidden(causes: tuple[Cause, ...]) -> tuple[Cause, ...]:
        return tuple(dict.fromkeys(_ANOTHER if _names_another(cause, namespace) else cause for cause in causes))

    fits = tuple(
        replace(
            fit,
            capped_by=hidden(fit.capped_by),
            obstacles=tuple(replace(each, causes=hidden(each.causes)) for each in fit.obstacles),
            remedies=tuple(replace(each, causes=hidden(each.causes)) for each in fit.remedies),
        )
        for fit in reason.fits
    )
    return replace(reason, fits=fits, shared_rules=hidden(reason.shared_rules))


def preemptor_for_the_victim(eviction: Eviction, nominee: Pod | None) -> str:
    """What stands in for the preemptor's name, if that is of another namespace.

    It is a pod's UID, as in kube-scheduler's events, which only those who may list that pod can look up.
    """
    if eviction.preemptor.namespace == eviction.pod.namespace:
        return ""
    return f"{ANOTHERS_POD} {nominee.uid}" if nominee else ANOTHERS_POD


def eviction_for_the_preemptor(eviction: Eviction) -> Eviction:
    is_anothers = eviction.breaks_budget and eviction.preemptor.namespace != eviction.pod.namespace
    return replace(eviction, breaks_budget="of another namespace") if is_anothers else eviction


def _names_another(cause: Cause, namespace: str) -> bool:
    theirs, slash, _ = cause.subject.partition("/")
    return cause.kind is CauseKind.RESERVED and bool(slash) and theirs != namespace
