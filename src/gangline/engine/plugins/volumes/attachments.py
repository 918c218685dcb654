"""Volumes that are still attached to a node although no pod there uses them. They count against its limit."""

from collections import Counter
from collections.abc import Hashable, Iterator

from gangline.engine.plugins.interface import ClusterTables
from gangline.engine.plugins.volumes.claims import ClaimIndex, discard_from
from gangline.model.volumes import AttachedVolume, Attachment, Volume


class Attachments:
    """The VolumeAttachments, by volume and by node. It enters those that no pod uses in the views, as unowned slots."""

    def __init__(self, tables: ClusterTables, claims: ClaimIndex) -> None:
        self.by_node: dict[Hashable, set[str]] = {}
        self.outdated: set[str] = set()  # the nodes that `refresh` must count again
        self._by_volume: dict[Hashable, set[str]] = {}
        self._tables, self._claims = tables, claims

    def add(self, attachment: Attachment) -> None:
        self._by_volume.setdefault(attachment.volume, set()).add(attachment.key)
        self.by_node.setdefault(attachment.node, set()).add(attachment.key)
        self.outdated.add(attachment.node)

    def remove(self, attachment: Attachment) -> None:
        discard_from(self._by_volume, attachment.volume, attachment.key)
        discard_from(self.by_node, attachment.node, attachment.key)
        self.outdated.add(attachment.node)

    def outdate_volume(self, volume: str) -> None:
        """Has the nodes to which this volume is attached counted again."""
        for name in self._by_volume.get(volume, ()):
            if attachment := self._claims.get(Attachment, name):
                self.outdated.add(attachment.node)

    def refresh(self) -> set[int]:
        """Counts the outdated nodes again, and returns the rows where a slot has come free."""
        freed = {row for node in self.outdated for row in self._count(node)}
        self.outdated.clear()
        return freed

    def _count(self, node: str) -> Iterator[int]:
        """Enters one node's unused attachments in both views, and yields its row if either has lost some.

        A victim's attachments outlast it. So where a pod is nominated the later view counts them as gone, or the
        nominee would evict again.
        """
        tables = self._tables
        row = tables.nodes.row_of.get(node, -1)
        unused = self._unused_on(node, row)
        has_nominee = bool(unused) and any(pod.nominated == node for pod in tables.nominees.values())
        lasting = [attachment for attachment in unused if attachment.is_stuck or not has_nominee]
        for view, attachments in ((tables.now, unused), (tables.later, lasting)):
            if view.set_unowned_slots(node, Counter(attachment.driver for attachment in attachments)) and row >= 0:
                yield row

    def _unused_on(self, node: str, row: int) -> list[Attachment]:
        claims, pods = self._claims, self._tables.residents.get(row, ())
        used = {volume for key in pods if key in claims.resolved for volume in claims.resolved[key].attached}
        by_volume = {
            AttachedVolume(attachment.driver, volume.attaches_as.handle): attachment
            for name in sorted(self.by_node.get(node, ()))
            if (attachment := claims.get(Attachment, name))
            and (volume := claims.get(Volume, attachment.volume))
            and volume.attaches_as
        }
        return [attachment for volume, attachment in by_volume.items() if volume not in used]
