"""Picks the devices for a plan's claims. The pass has made sure that there are enough."""

from collections.abc import Iterator, Mapping, Sequence
from zlib import crc32

from msgspec.structs import replace

from gangline.engine.plugins.devices.allocator import Picks
from gangline.engine.plugins.devices.candidates import RETRIES_FOR_ONE_POD
from gangline.engine.plugins.devices.catalog import Catalog
from gangline.engine.plugins.devices.needs import Needs, Wants
from gangline.engine.plugins.devices.pod_claims import PodClaims
from gangline.engine.plugins.devices.rooms import Rooms
from gangline.engine.plugins.interface import ClusterTables, PlacedPod
from gangline.model.devices import AllocatedDevice, Allocation, ClaimSpec, Consumer, ResourceClaim
from gangline.model.plans import ClaimChoice
from gangline.model.pods import Pod
from gangline.model.selectors import NodeTerm, Operator, Requirement

_RETRIES = 5 * RETRIES_FOR_ONE_POD
_MAX_NAME = 63

_Key = tuple[Wants, ClaimSpec, int]  # with its node's row, or -1 if it is shared


def choose_devices(
    tables: ClusterTables, pods: Mapping[str, PodClaims], needs: Mapping[str, Needs], placed: Sequence[PlacedPod]
) -> Iterator[ClaimChoice]:
    """A choice for each claim of each pod that binds. Nominees have devices set aside too, but get no choice."""
    binding = [each for each in placed if each.binds and each.key in needs]
    catalog, chosen = tables.nodes.offer(Catalog), dict[str, Allocation | None]()
    found = _solutions(tables, {each.row for each in binding if needs[each.key].wants})

    def take(tag: Wants, spec: ClaimSpec, row: int) -> Picks | None:
        left = found.get((tag, spec, -1 if tag.shared_as else row))
        return left.pop() if left else None

    for key, row, _ in binding:
        pod, node = pods[key].pod, tables.nodes.names[row]
        tags = {each.shared_as: each for each in needs[key].wants}
        for claim in pods[key].claims:
            if claim.allocation is None and claim.key not in chosen:
                picks = take(tags.get(claim.key) or tags[""], claim.spec, row)
                chosen[claim.key] = None if picks is None else _allocation(catalog, node, picks)
            yield ClaimChoice(claim, key, Consumer(pod.name, pod.uid), node, claim.allocation or chosen[claim.key])
        extended = [(r, n) for r, n in tags[""].extended if not catalog.own(node, r)] if "" in tags else []
        if specs := [spec for each in extended if (spec := catalog.claim_for(*each))]:
            each_ones = [take(tags[""], spec, row) for spec in specs]
            picks = tuple(pick for each in each_ones for pick in each or ())
            claim = _claim_for(pod, specs)
            allocation = _allocation(catalog, node, picks) if all(each_ones) else None
            yield ClaimChoice(claim, key, Consumer(pod.name, pod.uid), node, allocation)


def _solutions(tables: ClusterTables, rows: set[int]) -> dict[_Key, list[Picks]]:
    """The devices for the binds on these rows. If the nominees cannot all be served beside them, the binds go first."""
    later, now, found = Rooms(tables.later), Rooms(tables.now), dict[_Key, list[Picks]]()
    wide = sorted({*later.wide_rows, *now.wide_rows}, key=tables.nodes.names.__getitem__)
    rivals = later.rivals if wide == later.wide_rows else [wide]
    for together in [[row] for row in rows.difference(wide)] + [each for each in rivals if not rows.isdisjoint(each)]:
        solution = later.solve(together, _RETRIES)
        solved = now.solve(together, _RETRIES) if solution is None else [x for x in solution if x[0].want.binds]
        for each, picks in reversed(solved or ()):
            found.setdefault((each.tag, each.spec, -1 if each.tag.shared_as else each.rows[0]), []).append(picks)
    return found


def _allocation(catalog: Catalog, node: str, picks: Picks) -> Allocation:
    results: list[AllocatedDevice] = []
    terms, is_bound = [], False
    for option, _, use in picks:
        device = use.result.device._replace(pool=use.result.device.pool or node)
        results.append(replace(use.result, request=option.name, device=device, is_admin=option.is_admin))
        found = catalog.find(results[-1])
        assert found
        group, index = found
        is_bound |= isinstance(group.reach, str) or group.devices[index].binds_to_node
        terms += [group.reach] if isinstance(group.reach, NodeTerm) else []
    if is_bound:
        terms = [NodeTerm(names=(Requirement("metadata.name", Operator.IN, (node,)),))]
    labels, names = {x for term in terms for x in term.labels}, {x for term in terms for x in term.names}
    return Allocation(tuple(results), (NodeTerm(tuple(sorted(labels)), tuple(sorted(names))),) if terms else None)


def _claim_for(pod: Pod, specs: list[ClaimSpec]) -> ResourceClaim:
    """The claim to make for a pod's extended resources, with a request for each.

    Its name follows from the pod, so that making it twice gives one.
    """
    suffix = f"-extended-resources-{crc32(pod.uid.encode() + pod.name.encode()):08x}"
    key = f"{pod.namespace}/{pod.name[: _MAX_NAME - len(suffix)].rstrip('.-')}{suffix}"
    spec = ClaimSpec(tuple(request for each in specs for request in each.requests))
    return ResourceClaim(key, "", spec, owner=Consumer(pod.name, pod.uid), is_extended=True)
