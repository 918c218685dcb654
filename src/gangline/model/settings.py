"""What an operator may tune. docs/reference/settings.md describes each field."""

from typing import Literal, NamedTuple

from msgspec import Struct

from gangline.model.selectors import Selector

DEFAULT_SCHEDULER_NAME = "gangline"
PRODUCT_LABEL = "nvidia.com/gpu.product"

_DELAY_IF_THE_CLUSTER_GROWS = 180.0


class ReaderSettings(NamedTuple):
    """The settings by which objects are read. A scheduler that has read some cannot change them."""

    workloads: str = "[]"
    user_keys: tuple[str, ...] = ("hub.jupyter.org/username",)


class Settings(Struct, frozen=True):
    """The scheduler's settings, with durations in seconds."""

    scheduler_names: frozenset[str] = frozenset({DEFAULT_SCHEDULER_NAME})
    pool: Selector = ()  # the nodes to manage
    batching: bool = True
    gpu_resources: tuple[str, ...] = ("*/gpu", "nvidia.com/gpu.*", "nvidia.com/mig-*", "gpu.intel.com/i915")
    gpu_model_label: str = PRODUCT_LABEL
    gpu_models: tuple[tuple[str, str], ...] = ()  # values of that label, in order, each with its short name
    topology: tuple[str, ...] = ()
    search_budget: int = 5000
    stuck_after: float = 300.0
    repair_timeout: float = 300.0
    hard_disruption_budgets: bool = False
    budget_grace: float = 600.0
    reclaim_patience: float = 0.0
    pause_evictions: bool = False
    max_evictions_per_minute: int | None = None
    eviction_delay: float | None = None  # None leaves it to `cluster_grows`
    cluster_grows: bool | None = None  # None: if `run` finds an autoscaler
    order: Literal["learnt", "age"] = "learnt"
    reserve_after: float = 600.0
    reserve_horizon: float = 12 * 3600.0
    volume_timeout: float = 600.0
    resync_every: float = 300.0
    stall_after: float = 120.0
    workloads: str = "[]"  # further rows for the table of workloads, as JSON
    user_keys: tuple[str, ...] = ReaderSettings().user_keys

    @property
    def for_readers(self) -> ReaderSettings:
        return ReaderSettings(self.workloads, self.user_keys)

    @property
    def delay_before_evicting(self) -> float:
        """`evictionDelay`, or its default."""
        if self.eviction_delay is None:
            return _DELAY_IF_THE_CLUSTER_GROWS if self.cluster_grows else 0.0
        return self.eviction_delay
