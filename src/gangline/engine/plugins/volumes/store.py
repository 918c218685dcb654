"""The volume plugin's store: all that the rest of the engine sees of storage."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from msgspec.structs import replace

from gangline.engine.plugins.interface import ClusterTables, PlacedPod, Store, StoreChanges
from gangline.engine.plugins.volumes.attachments import Attachments
from gangline.engine.plugins.volumes.choices import choose_volumes
from gangline.engine.plugins.volumes.claims import ClaimIndex, PodClaims
from gangline.engine.plugins.volumes.mounts import Mounts
from gangline.engine.plugins.volumes.supply import Supply
from gangline.model.cluster import ClusterObject
from gangline.model.plans import Prebind, VolumeChoice
from gangline.model.pods import Pod
from gangline.model.reasons import BlockedClaim
from gangline.model.volumes import Attachment, StorageObject, Volume


class VolumeStore(Store):
    """Takes the storage objects, and keeps the supply, each pod's claims and the attachments up to date with them."""

    kinds = get_args(StorageObject)

    def __init__(self, tables: ClusterTables) -> None:
        self._nodes = tables.nodes
        self._supply = tables.nodes.offer(Supply)
        self._claims = ClaimIndex(self._supply)
        self._attachments = Attachments(tables, self._claims)
        self._offer_changed = False

    @property
    def resolved(self) -> Mapping[str, PodClaims]:
        """The claims of each pod that has volumes, as of the last refresh."""
        return self._claims.resolved

    def set_object(self, old: Any, new: Any) -> None:
        limited = self._supply.limited_drivers()
        self._claims.set_object(old, new)
        if self._supply.set_object(old, new):
            self._nodes.forget()
            self._offer_changed |= any(self._claims.could_use(each) for each in (old, new) if each)
            self._claims.outdate_drivers(limited ^ self._supply.limited_drivers())
        if isinstance(old, Attachment):
            self._attachments.remove(old)
        if isinstance(new, Attachment):
            self._attachments.add(new)
        if isinstance(item := new or old, Volume):
            self._attachments.outdate_volume(item.key)

    def set_pod(self, key: str, old: Pod | None, new: Pod | None) -> None:
        if new and (new.mounts or new.inline_volumes):
            self._claims.outdated[key] = new
        elif old and (old.mounts or old.inline_volumes):
            self._claims.outdated[key] = None
        elif old and new and old.node and old.node == new.node:
            return
        if self._attachments.by_node:
            self._attachments.outdated.update(pod.node or pod.nominated for pod in (old, new) if pod)

    def refresh(self) -> StoreChanges:
        pods, resolved = self._claims.refresh(), self._claims.resolved
        if self._attachments.by_node:
            self._attachments.outdated.update(resolved[key].pod.node for key in pods if key in resolved)
        offer_changed, self._offer_changed = self._offer_changed, False
        return StoreChanges(pods, self._attachments.refresh(), offer_changed)

    def facts_of(self, key: str) -> Mounts | None:
        return self._claims.mounts_of(key)

    def facts_of_a_replacement(self, key: str) -> tuple[Mounts, ...] | None:
        mounts = self._claims.mounts_of(key, as_if_waiting=True)
        if mounts is None:
            return ()
        # It would get new ephemeral volumes, for which there may be no supply.
        return None if any(each.is_ephemeral for each in self.resolved[key].pod.mounts) else (mounts,)

    def why_blocked(self, key: str) -> BlockedClaim | None:
        found = self._claims.resolved.get(key)
        return found.blocked if found else None

    def choose(self, placed: Sequence[PlacedPod]) -> Iterator[VolumeChoice]:
        return choose_volumes(self._nodes, self._claims.resolved, placed)

    def objects_after(self, prebind: Prebind) -> Iterator[ClusterObject]:
        """The volume and the claim, bound. What a provisioner would make is unknown: that claim just gets its node."""
        if not isinstance(prebind, VolumeChoice):
            return
        claim, volume = prebind.claim, prebind.volume
        if volume:
            yield replace(volume, claim=claim.key, claim_uid=claim.uid)
            yield replace(claim, volume=volume.key, is_bound=True)
        else:
            yield replace(claim, selected_node=prebind.node)
