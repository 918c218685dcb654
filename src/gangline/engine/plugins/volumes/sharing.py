"""What pods take from each other: a disk on one node, a claim for one pod, and a node's places for volumes."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from msgspec import Struct

from gangline.engine.plugins.interface import BlockingPods, DomainCapacity, FilterResult, PodFilter, Slot, Subject
from gangline.engine.plugins.volumes.mounts import mounts_of
from gangline.engine.plugins.volumes.supply import Supply
from gangline.engine.tables.arrays import PLENTY, Ints, room_where
from gangline.engine.tables.nodes import NodeTable
from gangline.engine.tables.view import View
from gangline.model.reasons import Cause, CauseKind
from gangline.model.volumes import Disk


class InlineDisks(PodFilter, frozen=True):
    """Keeps a pod off the nodes where another uses one of its inline disks, unless both only read it."""

    disks: tuple[Disk, ...]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        return cls(subject.spec.disks) if subject.spec.disks else None

    def tags(self) -> tuple[Disk, ...]:
        return self.disks

    def results(self, view: View) -> Iterator[FilterResult]:
        for disk in self.disks:
            clashing = frozenset({Disk(disk.name, False), Disk(disk.name, not disk.read_only)})
            room = room_where(~view.tagged(clashing), PLENTY if disk.read_only else 1)
            cause, writes = Cause(CauseKind.DISK, disk.name), not disk.read_only
            yield FilterResult(
                cause, room, name=disk if writes else None, exclusive=writes, blocking=BlockingPods(clashing)
            )


class _UsesClaim(Struct, frozen=True):
    """The tag of a pod that uses a ReadWriteOncePod claim."""

    claim: str


class ExclusiveClaims(PodFilter, frozen=True):
    """Lets only one pod in the cluster use a ReadWriteOncePod claim."""

    claims: frozenset[str]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        claims = mounts_of(subject).exclusive_claims
        return cls(claims) if claims else None

    def tags(self) -> Iterator[_UsesClaim]:
        return map(_UsesClaim, self.claims)

    def results(self, view: View) -> Iterator[FilterResult]:
        cluster = view.nodes.present.astype(np.int64)
        for tag in self.tags():
            left = np.maximum(1 - view.count_by_domain(tag, cluster, 2), 0)
            cause = Cause(CauseKind.CLAIM_IN_USE, tag.claim)
            yield DomainCapacity.of(cause, cluster, left, tag, BlockingPods(frozenset({tag}), cluster))


class NodeVolumeLimits(PodFilter, frozen=True):
    """Keeps a node within its limit on attached volumes of each driver.

    A pod that adds none passes, even above the limit.
    """

    slots: frozenset[Slot]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        mounts = mounts_of(subject)
        slots = [Slot(driver, "", count) for driver, count in mounts.own_volumes]
        slots += [Slot(volume.driver, volume.handle) for volume in mounts.shared_volumes]
        return cls(frozenset(slots)) if slots else None

    def tags(self) -> frozenset[Slot]:
        return self.slots

    def results(self, view: View) -> Iterator[FilterResult]:
        for driver in {str(slot.pool) for slot in self.slots}:
            shared = frozenset(slot for slot in self.slots if slot.pool == driver and slot.name)
            each = sum(slot.count for slot in self.slots - shared if slot.pool == driver)
            once = sum((~view.tagged([slot]) for slot in shared), np.zeros(view.nodes.size, np.int64))
            free = _attach_limits(view.nodes, driver) - _attached(view, driver)
            room = np.maximum(free - once, 0) // each if each else room_where((once == 0) | (once <= free))
            blocking = BlockingPods(shared, excess=once + each - free, pool=driver)
            traits = np.minimum(free, PLENTY // 2) * (len(shared) + 1) + once
            yield FilterResult(
                Cause(CauseKind.VOLUME_LIMIT, driver), room, (self, driver), blocking=blocking, traits=traits
            )


def _attach_limits(nodes: NodeTable, driver: str) -> Ints:
    def compute() -> Ints:
        limits = np.full(nodes.size, PLENTY)
        for name, node in nodes.offer(Supply).limits.items():
            if name in nodes.row_of:
                limits[nodes.row_of[name]] = node.limits.get(driver, PLENTY)
        return limits

    return nodes.remember(("attach limits", driver), compute)


def _attached(view: View, driver: str) -> Ints:
    """How many volumes of this driver each node has attached, for its pods or for none."""

    def on(row: int) -> int:
        slots = view.pools.get(driver, {}).get(row, {})
        return sum(slot.taken_by(pods) for slot, pods in slots.items() if isinstance(slot, Slot))

    attached = view.derive_by_row(("attached", driver), on).copy()
    for name, count in view.unowned_slots.get(driver, {}).items():
        if name in view.nodes.row_of:
            attached[view.nodes.row_of[name]] += count
    return attached
