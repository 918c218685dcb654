"""A reason as one namespace may see it: without the names of other namespaces' gangs."""

from msgspec.structs import replace

from gangline.model.reasons import Cause, CauseKind, Unschedulable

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


def _names_another(cause: Cause, namespace: str) -> bool:
    theirs, slash, _ = cause.subject.partition("/")
    return cause.kind is CauseKind.RESERVED and bool(slash) and theirs != namespace
