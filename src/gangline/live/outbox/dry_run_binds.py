"""Tries a gang's binds as dry runs. There is no unbind, so one refused member must be found before any is bound."""

import asyncio
import math
from functools import partial

from msgspec import field

from gangline.formats.errors import InputError
from gangline.formats.kubernetes import keys, wire
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.backoff import Backoff
from gangline.live.cache import WaitingPod, annotation_bytes
from gangline.live.errors import ApiError, error_of
from gangline.live.outbox.bind_backoff import Problems, Targets
from gangline.live.outbox.tenants import Slots
from gangline.live.retries import Retry
from gangline.model.pods import Pod

BIND_RETRY = Retry(Backoff(0.1, 1.6, factor=4), attempts=4)

_IN_FLIGHT_FOR_A_GANG, _IN_FLIGHT_FOR_A_TENANT, _IN_FLIGHT = 8, 64, 128
_AFTER_A_REFUSAL_SECONDS = 3600
_MAX_ANNOTATION_BYTES = 256 * 1024
_ADMISSION_SECONDS = 10
_ADMISSION = "/apis/admissionregistration.k8s.io/v1/"
_ADMISSION_KINDS = ("validatingadmissionpolicies", "validatingwebhookconfigurations", "mutatingwebhookconfigurations")
_MATCHING_BINDS = frozenset({"pods/binding", "pods/*", "*/binding", "*/*", "bindings"})


class _Rule(wire.Wire):
    resources: list[str] = []


class _Rules(wire.Wire):
    rules: list[_Rule] = []
    resource_rules: list[_Rule] = []


class _PolicySpec(wire.Wire):
    match_constraints: _Rules = field(default_factory=_Rules)


class _Admission(wire.Wire):
    webhooks: list[_Rules] = []
    spec: _PolicySpec = field(default_factory=_PolicySpec)


class _AdmissionList(wire.Wire):
    items: list[_Admission] = []


def _recorded_on(pod: Pod) -> dict[str, str]:
    """What a bind notes on its pod of the owners, which can be edited afterwards."""
    facts = pod.membership.facts
    numbers = {keys.STARTED_WITH: facts.start_size, keys.STARTED_AT_GENERATION: facts.generation}
    annotations = {key: str(number) for key, number in numbers.items() if number}
    return annotations | ({keys.STARTED_PREEMPTIBLE: "true"} if pod.could_gain_protection else {})


def _marks_for(waiting: WaitingPod) -> dict[str, str]:
    """What keeps autoscalers from evicting a member, and so from breaking its gang. The pod's own word stands."""
    marks = {key: value for key, value in keys.POD_MARKS.items() if key not in waiting.own_marks}
    return marks | ({keys.MARKED: "true"} if marks and not waiting.pod.policy.do_not_disrupt else {})


async def post_binding(api: Api, waiting: WaitingPod, node: str, dry_run: bool = False) -> None:
    # The API server copies a Binding's annotations to the pod.
    annotations = _recorded_on(waiting.placed) if waiting.placed else {}
    annotations |= _marks_for(waiting) if waiting.is_needed else {}
    # It does not check their size, and would refuse every later write to a pod that is over the limit.
    if waiting.annotation_bytes + annotation_bytes(annotations) > _MAX_ANNOTATION_BYTES:
        annotations = {}
    body = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": waiting.pod.name, "uid": waiting.pod.uid, "annotations": annotations},
        "target": {"kind": "Node", "name": node},
    }
    await api.post(f"{waiting.path}/binding", body, dry_run)


class DryRunBinds:
    """Sends dry-run binds, and tells whether the cluster has admission rules that make them worth their cost."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._slots = Slots(_IN_FLIGHT, _IN_FLIGHT_FOR_A_TENANT)
        self._refused_at = self._looked_at = -math.inf
        self._looking = asyncio.Lock()
        self._has_admission = True

    def note_refusal(self) -> None:
        self._refused_at = clock.monotonic()

    async def are_needed(self) -> bool:
        """Whether there is any sign that the server might refuse some binds and not others."""
        async with self._looking:
            if clock.monotonic() - self._looked_at > _ADMISSION_SECONDS:
                self._has_admission, self._looked_at = await self._admission_sees_binds(), clock.monotonic()
        return self._has_admission or clock.monotonic() - self._refused_at < _AFTER_A_REFUSAL_SECONDS

    async def problems(self, targets: Targets) -> Problems:
        """The pods whose dry-run bind fails, with why. It sends no more after the first failure.

        Each gang has only a few requests in flight, so that a slow gang does not hold up the others.
        """
        untried, found = iter(targets.items()), dict[WaitingPod, str]()

        async def try_some() -> None:
            for waiting, node in untried:
                if error := await error_of(BIND_RETRY.call(partial(self._try, waiting, node))):
                    # No node is named: it may be another each time, and the pod's status would be written again.
                    found[waiting] = f"binding failed: {error}"
                    self.note_refusal()
                if found:
                    return

        await asyncio.gather(*(try_some() for _ in range(min(len(targets), _IN_FLIGHT_FOR_A_GANG))))
        return found

    async def _try(self, waiting: WaitingPod, node: str) -> None:
        async with self._slots.of(waiting.tenant):
            await post_binding(self._api, waiting, node, dry_run=True)

    async def _admission_sees_binds(self) -> bool:
        try:
            answers = await asyncio.gather(*(self._api.get(_ADMISSION + kind) for kind in _ADMISSION_KINDS))
            lists = [wire.decode(answer, _AdmissionList) for answer in answers]
        except (ApiError, InputError):
            return True
        matchers = (
            rules for found in lists for item in found.items for rules in (*item.webhooks, item.spec.match_constraints)
        )
        return any(
            _MATCHING_BINDS.intersection(rule.resources)
            for each in matchers
            for rule in each.rules + each.resource_rules
        )
