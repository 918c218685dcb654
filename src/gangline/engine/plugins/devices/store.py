"""The device plugin's store: all that the rest of the engine sees of resource claims.

Unlike other stores it changes nodes and pods as they enter the cluster state, since their cards count as resources.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, get_args

from msgspec.structs import replace

from gangline.engine.plugins.devices.allocations import ANY_NODE, TakenIn
from gangline.engine.plugins.devices.allocator import is_free, take
from gangline.engine.plugins.devices.catalog import Catalog
from gangline.engine.plugins.devices.choices import choose_devices
from gangline.engine.plugins.devices.claim_index import ClaimIndex, enter
from gangline.engine.plugins.devices.needs import DEVICES, Needs
from gangline.engine.plugins.devices.rooms import as_usage
from gangline.engine.plugins.devices.specs import Sharers, SpecWithDevices
from gangline.engine.plugins.interface import ClusterTables, PlacedPod
from gangline.engine.tables.changes import ClusterChanges
from gangline.model.devices import (
    CLIQUE_LABEL,
    ClaimSource,
    ClaimSpec,
    ClaimTemplate,
    DeviceObject,
    PodClaim,
    ResourceClaim,
)
from gangline.model.nodes import Node
from gangline.model.plans import ClaimChoice, with_choices
from gangline.model.pod_spec import PodSpec
from gangline.model.pods import Pod
from gangline.model.reasons import BlockedClaim, ClaimTrouble, Unsupported
from gangline.model.resources import Requests


class DeviceStore:
    """Takes the objects of Dynamic Resource Allocation, and every node and pod."""

    kinds = get_args(DeviceObject)

    def __init__(self, tables: ClusterTables, scheduler_names: frozenset[str]) -> None:
        self._tables, self._nodes, self._ours = tables, tables.nodes, scheduler_names
        self.catalog = tables.nodes.offer(Catalog)
        self.catalog.batching = tables.nodes.batching
        self.index = ClaimIndex(self.catalog)
        tables.now.of_stores[DEVICES] = TakenIn(self.index.allocations, is_now=True)
        tables.later.of_stores[DEVICES] = TakenIn(self.index.allocations, is_now=False)
        self._needs: dict[str, Needs] = {}  # of the pods that wait
        self._blocked: dict[str, BlockedClaim] = {}
        self._read: dict[str, list[ClaimSpec]] = {}  # by pod
        self._readers: dict[ClaimSpec, set[str]] = {}
        self._with_errors: set[str] = set()
        self._nodes_were = -1, False  # their version, and whether any has a clique

    @property
    def leaving(self) -> int:
        """How many claims have devices that are free later, and not yet now, though their pods have gone."""
        return len(self.index.allocations.leaving)

    def set_object(self, old: Any, new: Any) -> None:
        keeper = self.index if isinstance(new or old, ResourceClaim | ClaimTemplate) else self.catalog
        keeper.set_object(old, new)

    def must_look_up(self, item: object) -> bool:
        """Whether an object could give a pod a claim to allocate, like which none has been looked up."""
        index, is_known = self.index, self.catalog.has_looked_up
        if isinstance(item, Pod) and item.claims:
            return not all(each.allocation or is_known(each.spec) for each in index.look_up(item).claims)
        if isinstance(item, ClaimTemplate) or (isinstance(item, ResourceClaim) and not item.allocation):
            return bool(index.pods or index.outdated) and not is_known(item.spec)
        return False

    def has_devices(self, pod: Pod) -> bool:
        """Whether any of its claims is allocated."""
        return bool(pod.claims) and any(each.allocation for each in self.index.look_up(pod).claims)

    def take_node(self, name: str, node: Node | None) -> Node | None:
        """Takes a node as given, and returns it as it is to be entered."""
        self.catalog.set_node(name, node)
        return self.catalog.with_devices(node) if node and self.catalog.devices else node

    def take_pod(self, key: str, pod: Pod | None) -> bool:
        """Takes a pod as grouped. Tells whether it must wait for `refresh_pods`, which then gives it back."""
        index = self.index
        if pod and index.concerns(pod) and (pod.occupies or pod.waits):
            if key in index.outdated or key not in index.pods or index.pods[key].pod != pod:
                index.outdated[key] = pod
            return True
        if key in index.pods or key in index.outdated:
            index.outdated[key] = None
        return False

    def refresh_nodes(self, pods: Mapping[str, Pod], changes: ClusterChanges) -> list[Node]:
        """Takes in the changes to what is on offer, given the pods entered. Returns the nodes to enter again."""
        if not self.catalog.is_stale:
            return []
        changed, index, catalog = self.catalog.refresh(), self.index, self.catalog
        self._nodes.has_parts = catalog.has_parts
        self._nodes.forget()
        changes.layout = True
        index.outdate_pools(changed.pools)
        if changed.is_everything:
            index.outdate(index.pods)
            for key in pods.keys() - index.outdated.keys():
                self.take_pod(key, pods[key])
        index.outdate(key for spec in changed.claims for key in self._readers.get(spec, ()))
        index.outdate(key for name in changed.nodes for key in index.on_node.get(name, ()))
        return [catalog.with_devices(catalog.nodes[name]) for name in changed.nodes if name in catalog.nodes]

    def refresh_pods(self, changes: ClusterChanges) -> list[Pod]:
        """Takes in the changes to claims and pods. Returns the pods to enter again."""
        index = self.index
        if index.pods and self._nodes_were != (are := (self._nodes.version, self._nodes.has_label(CLIQUE_LABEL))):
            index.outdate(self._with_errors if are[1] == self._nodes_were[1] else index.pods)
            self._nodes_were = are
        if not index.is_stale:
            return []
        self._nodes_were = self._nodes.version, self._nodes.has_label(CLIQUE_LABEL)
        keys, nodes = index.refresh()
        self._touch(nodes, changes)
        sharers: dict[str, Sharers] = {}
        pods = [pod for key in keys if (pod := self._with_devices(key, sharers, changes))]
        self.catalog.keep_only(self._readers.keys())
        return pods

    def spec_as_it_ran(self, pod: Pod) -> PodSpec:
        """For a pod as given that has ended, or whose claims are not there. Call it after a refresh.

        A claim that has been freed counts as it asks, and one that is missing as its template does. One that it
        shared with a pod that still runs is that one's.
        """
        index, entries = self.index, []
        for entry in pod.claims:
            key = f"{pod.namespace}/{entry.name}"
            others = (index.pods[each].pod for each in index.users.get(key, ()) if each != pod.key)
            if key not in index.claims and entry.template:
                entries.append(PodClaim(entry.name, ClaimSource.EXPECTED, entry.template))
            elif not any(other.node and other.started < pod.ended for other in others):
                entries.append(entry)
        return SpecWithDevices(index.look_up(replace(pod, claims=tuple(entries))), index, self._nodes, {}).spec

    def why_blocked(self, key: str) -> BlockedClaim | None:
        return self._blocked.get(key)

    def choose(self, placed: Sequence[PlacedPod]) -> Iterable[ClaimChoice]:
        """What must be written before these pods bind. The views must still hold them."""
        return choose_devices(self._tables, self.index.pods, self._needs, placed)

    def claim_after(self, choice: ClaimChoice) -> ResourceClaim:
        """The claim once a choice has been written."""
        return with_choices(self.index.claims.get(choice.claim.key) or choice.claim, [choice])

    def classes_in(self, choice: ClaimChoice, requests: Requests) -> dict[str, str]:
        """Which of a pod's requests its claim for extended resources is for, each with its class."""
        in_claim = {each.name: each.device_class for request in choice.claim.spec.requests for each in request}
        if choice.is_new:
            return in_claim
        specs = ((r, self.catalog.claim_for(r, n)) for r, n in requests if not self.catalog.own(choice.node, r))
        classes = {resource: spec.requests[0][0].device_class for resource, spec in specs if spec}
        return {resource: name for resource, name in classes.items() if name in in_claim.values()}

    def claims_without(self, pods: Iterable[str]) -> list[ResourceClaim]:
        """The claims that their controller would change, as they are once these pods, and all that are gone, have."""
        index, gone = self.index, set(pods)
        leaving = sorted(index.allocations.leaving)
        theirs = {x.key for key in gone if key in index.pods for x in index.pods[key].claims if x.key in index.claims}
        freed = [replace(index.claims[key], allocation=None, reserved_for=()) for key in leaving]
        return freed + [index.claims[key].without(gone) for key in sorted(theirs.difference(leaving))]

    def flaw_in(self, key: str) -> str:
        """What has made an allocated claim's devices unfit for a pod that is yet to bind, if anything."""
        claim, catalog, allocations = self.index.claims.get(key), self.catalog, self.index.allocations
        requests = {each.name: each for request in claim.spec.requests for each in request} if claim else {}
        for result in claim.allocation.devices if claim and claim.allocation else ():
            if not (found := catalog.find(result)):
                return f"the device {result.device} is no longer on offer"
            if result.request in requests and not found[0].is_tolerated(found[1], requests[result.request]):
                return f"the device {result.device} has been tainted"
        for node, use in allocations.by_claim[key].uses if key in allocations.by_claim else ():
            usage = as_usage(allocations.now[node])
            take(usage, use, -1)
            if not is_free(usage, use):
                return f"the device {use.result.device.name} has been given to another claim"
        return ""

    def idle_claims(self) -> Iterator[tuple[ResourceClaim, list[Pod]]]:
        """The allocated claims that no running pod has, each with the pods that wait for it."""
        index = self.index
        for key in sorted(index.idle & index.users.keys()):
            yield index.claims[key], [index.pods[each].pod for each in sorted(index.users[key])]

    def _touch(self, nodes: set[str], changes: ClusterChanges) -> None:
        """Tells the views, and the gangs that are parked, that other devices are taken on these nodes."""
        row_of = self._nodes.row_of
        rows = [row_of[name] for name in (row_of if ANY_NODE in nodes else nodes) if name in row_of]
        changes.freed.update(rows)
        for view in (self._tables.now, self._tables.later):
            view.touch(rows)

    def _with_devices(self, key: str, sharers: dict[str, Sharers], changes: ClusterChanges) -> Pod | None:
        index, was_blocked = self.index, self._blocked.pop(key, None)
        self._needs.pop(key, None)
        self._with_errors.discard(key)
        for spec in self._read.pop(key, ()):
            enter(self._readers, spec, key, False)
        if (found := index.pods.get(key)) is None:
            return None
        for claim in found.claims:
            if len(users := index.users[claim.key]) > 1 and claim.key not in sharers:
                sharers[claim.key] = Sharers(claim, [index.pods[each].pod for each in users], self._ours)
        pod, made = found.pod, SpecWithDevices(found, index, self._nodes, sharers)
        self._read[key] = made.read
        for spec in made.read:
            enter(self._readers, spec, key, True)
        if made.has_errors:
            self._with_errors.add(key)
        if pod.waits and isinstance(made.spec.devices, Needs):
            self._needs[key] = made.spec.devices
        if pod.waits and (blocked := made.blocked):
            self._blocked[key] = blocked
            if blocked != was_blocked:  # its shape may be the same, and its message is not
                changes.gangs.add(pod.membership.gang)
            if blocked.trouble is ClaimTrouble.UNSUPPORTED and not pod.blocker:
                return replace(
                    pod, spec=made.spec, blocker=Unsupported(f"the claim {blocked.claim} with {blocked.detail}")
                )
        return pod if made.spec is pod.spec else replace(pod, spec=made.spec)
