"""The requests that allocate, reserve and release one resource claim.

Each status write carries the resource version that was just read, so it cannot overwrite somebody else's.
"""

from collections.abc import Callable, Sequence
from http import HTTPStatus

import msgspec
from msgspec.structs import replace

from gangline.formats.kubernetes import claim_writes, devices, wire
from gangline.formats.kubernetes.claim_writes import ExtendedRequests, Json
from gangline.formats.kubernetes.kinds import POD, RESOURCE_CLAIM
from gangline.live import clock
from gangline.live.api import Api
from gangline.live.cache import Cache
from gangline.live.errors import ApiError, error_of
from gangline.model.devices import Allocation, ResourceClaim
from gangline.model.plans import ClaimChoice


class ClaimRequests:
    """Each method may be called again after an error, whether or not its last request was carried out."""

    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache

    async def write(self, choices: Sequence[ClaimChoice]) -> str:
        """Allocates one claim if need be, and reserves it for these pods. Returns the problem, if any."""
        choice = choices[0]
        if choice.claim.is_extended:
            return await self._write_extended(choice)
        assert choice.allocation
        # Without the finalizer the devices would never be freed. The answer is the claim as it is now.
        metadata = {"uid": choice.claim.uid, "finalizers": [devices.FINALIZER]}
        answer = await self._api.patch(RESOURCE_CLAIM.path_of(choice.claim.key), {"metadata": metadata})
        return await self._write_status(answer, choices, choice.allocation)

    async def read(self, key: str) -> tuple[ResourceClaim, str] | None:
        """A claim and its resource version, if it exists."""
        try:
            stored = RESOURCE_CLAIM.decode(await self._api.get(RESOURCE_CLAIM.path_of(key)))
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise
        return devices.read_claim(stored), stored.metadata.resource_version

    async def release(self, key: str, is_stranded: Callable[[ResourceClaim], bool]) -> bool:
        """Frees a claim's devices, if it is still stranded and none of its pods is bound. Tells whether it did."""
        if not (found := await self.read(key)) or not found[0].allocation or not is_stranded(found[0]):
            return False
        (claim, version), namespace = found, key.partition("/")[0]
        for each in claim.reserved_for:  # the watch may lag behind a bind whose answer was lost
            if wire.decode_leniently(await self._api.get(POD.path_of(f"{namespace}/{each.name}"))).spec.node_name:
                return False
        if claim.is_extended and claim.owner:  # first, or a crash could leave the pod naming a claim that is gone
            await self._tell_the_pod(f"{namespace}/{claim.owner.name}", claim.owner.uid, None)
        status = {"allocation": None, "reservedFor": None, "devices": None}
        await self._api.patch(
            f"{RESOURCE_CLAIM.path_of(key)}/status", {"metadata": {"resourceVersion": version}, "status": status}
        )
        if claim.is_extended:
            await self._delete(claim)
        return True

    async def _write_status(self, answer: bytes, choices: Sequence[ClaimChoice], allocation: Allocation) -> str:
        choice, stored = choices[0], msgspec.json.decode(answer)
        claim, key = devices.read_claim(RESOURCE_CLAIM.decode(answer)), choice.claim.key
        if claim.is_deleted:
            return f"claim {key} is being deleted"
        if not (_are_alike(claim.allocation, allocation) if claim.allocation else choice.is_new):
            return f"claim {key} has changed since it was planned"
        consumers = dict.fromkeys(each.consumer for each in choices if each.consumer not in claim.reserved_for)
        status: Json = {"reservedFor": list(map(claim_writes.reservation_for, consumers))} if consumers else {}
        if not claim.allocation:
            spec, config_of = stored["spec"].get("devices") or {}, self._cache.engine.config_of_class
            status["allocation"] = claim_writes.allocation_of(allocation, spec, config_of, clock.now())
        if status:
            metadata = {"resourceVersion": stored["metadata"]["resourceVersion"]}
            await self._api.patch(f"{RESOURCE_CLAIM.path_of(key)}/status", {"metadata": metadata, "status": status})
        return ""

    async def _write_extended(self, choice: ClaimChoice) -> str:
        """Makes the claim for a pod's extended resources, unless an earlier attempt has, and tells the pod of it."""
        assert choice.allocation
        key, path = choice.claim.key, RESOURCE_CLAIM.path_of(choice.claim.key)
        pod = wire.decode(await self._api.get(POD.path_of(choice.pod)), wire.Pod)
        made = claim_writes.extended_requests(pod.spec, self._cache.engine.classes_in(choice))
        allocation = _by_container(choice.allocation, made) if choice.is_new else choice.allocation
        try:
            body = claim_writes.extended_claim(key, choice.consumer, made.requests)
            answer = await (self._api.post(path.rpartition("/")[0], body) if choice.is_new else self._api.get(path))
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            answer = await self._api.get(path)
        stored = RESOURCE_CLAIM.decode(answer)
        claim = devices.read_claim(stored)
        if claim.owner != choice.consumer or not claim.is_extended:
            return f"claim {key} exists, and is not the pod's"
        if not claim.allocation and msgspec.to_builtins(stored.spec.devices.requests) != made.requests:
            await self._delete(claim)  # it was for a node that needs other resources from devices
            return f"claim {key} was left by an earlier attempt"
        if problem := await self._write_status(answer, [choice], allocation):
            return problem
        status = {"resourceClaimName": stored.metadata.name, "requestMappings": made.mappings}
        if not (await self._tell_the_pod(choice.pod, choice.consumer.uid, status)).extended_resource_claim_status:
            return "the API server does not have the feature DRAExtendedResource"
        return ""

    async def _tell_the_pod(self, pod: str, uid: str, status: Json | None) -> wire.PodStatus:
        body = {"metadata": {"uid": uid}, "status": {"extendedResourceClaimStatus": status}}
        return wire.decode(await self._api.patch(f"{POD.path_of(pod)}/status", body), wire.Pod).status

    async def _delete(self, claim: ResourceClaim) -> None:
        """Its controller then takes the finalizer off."""
        error = await error_of(
            self._api.delete(RESOURCE_CLAIM.path_of(claim.key), {"preconditions": {"uid": claim.uid}})
        )
        if error and error.status != HTTPStatus.NOT_FOUND:
            raise error


def _are_alike(one: Allocation, other: Allocation) -> bool:
    return sorted(each.device for each in one.devices) == sorted(each.device for each in other.devices)


def _by_container(allocation: Allocation, made: ExtendedRequests) -> Allocation:
    """The allocation, whose requests are resources, with each device given to one of the containers' requests."""
    names = {resource: iter(theirs) for resource, theirs in made.of_each.items()}
    given = ((each, next(names.get(each.request, iter(())), None)) for each in allocation.devices)
    return replace(allocation, devices=tuple(replace(each, request=name) for each, name in given if name))
