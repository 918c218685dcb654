"""Where a pod's claims could be mounted, whatever other pods do."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from gangline.engine.plugins.interface import NodeFilter, Subject
from gangline.engine.plugins.volumes.free_volumes import claims_by_class, free_volumes_of, provisionable
from gangline.engine.plugins.volumes.mounts import ZONE_LABELS, PromisedClaim, UnboundClaim, mounts_of
from gangline.engine.plugins.volumes.supply import Supply
from gangline.engine.tables.arrays import Mask
from gangline.engine.tables.nodes import NodeTable
from gangline.model.reasons import Cause, CauseKind
from gangline.model.volumes import EVERYWHERE, Reach


class ClaimsNotReady(NodeFilter, frozen=True):
    """Keeps a pod off every node while one of its claims is missing or unusable."""

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        return cls() if mounts_of(subject).is_blocked else None

    def refusals(self, nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        yield Cause(CauseKind.CLAIM), nodes.present


class BoundVolumes(NodeFilter, frozen=True):
    """Keeps a pod to the nodes that its bound volumes reach, by node affinity and by zone labels."""

    reaches: frozenset[Reach]
    zones: frozenset[tuple[str, tuple[str, ...]]]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        mounts = mounts_of(subject)
        reaches, zones = mounts.reaches - {EVERYWHERE}, mounts.zones
        return cls(reaches, zones) if reaches or zones else None

    def refusals(self, nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        for reach in self.reaches:
            keys = sorted({requirement.key for selector in reach for requirement in selector})
            yield Cause(CauseKind.VOLUME_AFFINITY, ", ".join(keys)), ~nodes.matching_any(reach)
        for key, zones in self.zones:
            has_any_zone = np.any([nodes.label(label).codes > 0 for label in ZONE_LABELS], axis=0)
            own, fallback = nodes.label(key), nodes.label(ZONE_LABELS[key])
            is_there = np.where(own.codes > 0, own.among(zones), fallback.among(zones))
            yield Cause(CauseKind.VOLUME_ZONE, key), has_any_zone & ~is_there


class InstalledDrivers(NodeFilter, frozen=True):
    """Keeps a pod to the nodes that have its volumes' drivers, where a driver asks for that."""

    drivers: frozenset[str]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        drivers = mounts_of(subject).required_drivers
        return cls(drivers) if drivers else None

    def refusals(self, nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        by_node = nodes.offer(Supply).limits
        for driver in sorted(self.drivers):
            having = frozenset(name for name, its in by_node.items() if driver in its.drivers)
            yield Cause(CauseKind.NO_DRIVER, driver), ~nodes.named(having)


class ObtainableVolumes(NodeFilter, frozen=True):
    """Keeps a pod to the nodes where each of its unbound claims could get a volume, if no other pod took it."""

    promised: frozenset[PromisedClaim]
    claims: tuple[UnboundClaim, ...]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        mounts = mounts_of(subject)
        return cls(mounts.promised, mounts.unbound) if mounts.promised or mounts.unbound else None

    def refusals(self, nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        for claim in self.promised:
            request = claim.request
            can_be_had = provisionable(nodes, request.storage_class) >= request.size
            if claim.nodes:
                can_be_had &= nodes.named(claim.nodes)
            yield Cause(CauseKind.NO_VOLUME, request.storage_class), ~(can_be_had | nodes.matching_any(claim.reach))
        for name, claims in claims_by_class(self.claims).items():
            yield Cause(CauseKind.NO_VOLUME, name), ~free_volumes_of(nodes, name).serves_alone(claims)
