"""Where a pod's claims could be mounted, whatever other pods do."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from gangline.engine.plugins.interface import NodeFilter, Subject
from gangline.engine.plugins.volumes.free_volumes import free_volumes_of, provisionable, wants_by_class
from gangline.engine.plugins.volumes.storage import ZONE_LABELS, Pledge, Want
from gangline.engine.tables.arrays import Mask
from gangline.engine.tables.nodes import NodeTable
from gangline.model.reasons import Cause, CauseKind
from gangline.model.volumes import EVERYWHERE, Reach


class ClaimsNotReady(NodeFilter, frozen=True):
    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        return cls() if subject.mounts.is_blocked else None

    def refusals(self, nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        yield Cause(CauseKind.CLAIM), nodes.present


class BoundVolumes(NodeFilter, frozen=True):
    reaches: frozenset[Reach]
    zones: frozenset[tuple[str, tuple[str, ...]]]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        reaches, zones = subject.mounts.reaches - {EVERYWHERE}, subject.mounts.zones
        return cls(reaches, zones) if reaches or zones else None

    def refusals(self, nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        for reach in self.reaches:
            keys = sorted({requirement.key for selector in reach for requirement in selector})
            yield Cause(CauseKind.VOLUME_AFFINITY, ", ".join(keys)), ~nodes.within(reach)
        for key, zones in self.zones:
            has_any_zone = np.any([nodes.label(label).codes > 0 for label in ZONE_LABELS], axis=0)
            own, stand_in = nodes.label(key), nodes.label(ZONE_LABELS[key])
            is_there = np.where(own.codes > 0, own.among(zones), stand_in.among(zones))
            yield Cause(CauseKind.VOLUME_ZONE, key), has_any_zone & ~is_there


class UnboundClaims(NodeFilter, frozen=True):
    pledges: frozenset[Pledge]
    wants: tuple[Want, ...]

    @classmethod
    def sign(cls, subject: Subject) -> Self | None:
        mounts = subject.mounts
        return cls(mounts.pledges, mounts.wants) if mounts.pledges or mounts.wants else None

    def refusals(self, nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        for pledge in self.pledges:
            request = pledge.request
            can_be_had = provisionable(nodes, request.storage_class) >= request.size
            if pledge.nodes:
                can_be_had &= nodes.named(pledge.nodes)
            yield Cause(CauseKind.NO_VOLUME, request.storage_class), ~(can_be_had | nodes.within(pledge.reach))
        for name, wants in wants_by_class(self.wants).items():
            yield Cause(CauseKind.NO_VOLUME, name), ~free_volumes_of(nodes, name).serves_alone(wants)
