"""What objects ask for that makes no difference, and keeps no pod waiting, so that no reason would tell of it."""

from collections.abc import Iterator

from gangline.engine.cluster.state import Ledger
from gangline.model.topologies import narrowest_label


def unheeded(ledger: Ledger) -> set[tuple[str, str]]:
    """Whose, and what."""
    return {*ledger.intake.ignored(), *_topologies_in_vain(ledger)}


def _topologies_in_vain(ledger: Ledger) -> Iterator[tuple[str, str]]:
    nodes = ledger.nodes
    preferences: set[tuple[str, tuple[str, ...]]] = set()
    for pod in ledger.pods.values():
        if pod.needs.bonds and pod.link and (pod.waits or pod.occupies) and ledger.is_ours(pod):
            whose = f"gang {pod.link.family}"
            preferences.update((whose, bond.preferred) for bond in pod.needs.bonds)
            if pod.membership.gang.is_lone and pod.controller:
                yield f"pod {pod.key}", "a topology among pods that are no gang (add gangline.dev/min-members)"
    for whose, keys in preferences:
        for key in nodes.levels(keys) or keys:  # with no HyperNodes, their tiers spell out to none
            if not nodes.label(key).codes.any():
                yield whose, f"the preferred topology {narrowest_label(key)}, which no node has"
