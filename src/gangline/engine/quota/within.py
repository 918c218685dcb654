"""Whether a gang's own queue has the quota for it."""

from gangline.engine.quota.freed import NOTHING_FREED
from gangline.engine.quota.limits import QuotaRequest
from gangline.engine.quota.reclaim import ReclaimRules


def is_within_quota(request: QuotaRequest) -> bool:
    """As for reclaiming, it must ask for something that is governed."""
    leaf = request.leaf
    compared = tuple(resource for resource in leaf.governed if request.charge.get(resource))
    return bool(compared) and ReclaimRules(request).stays_within(leaf, leaf.quota, compared, NOTHING_FREED, False)
