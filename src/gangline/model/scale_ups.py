"""A gang's request to an autoscaler, and how far it has got."""

from msgspec import Struct

from gangline.model.pod_spec import PodSpec

PATIENCE = 900.0  # how long a gang asks without seeing a new node
_LONGEST_PAUSE = 8 * 3600.0


class ScaleUp(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """How far a waiting gang has got in asking for nodes. One of its pods carries this, so a restart loses nothing."""

    since: float  # when it began to ask, or to pause
    is_paused: bool = False
    pauses: int = 0  # so far
    is_declined: bool = False  # the autoscaler has said that it will not add all that is asked now
    is_granted: bool = False  # it has said that it adds a node for the gang
    # If it needs one domain of a topology key:
    key: str = ""
    domain: str = ""  # empty: any that it has not tried
    domain_since: float = 0
    tried: tuple[str, ...] = ()  # the domains that gave no nodes
    is_last: bool = False  # there is no other domain to try

    @property
    def is_hopeless(self) -> bool:
        """Whether the autoscaler will add no more, wherever the gang asks."""
        return self.is_declined and (self.is_last or not self.key)

    @property
    def gets_nothing(self) -> bool:
        """Whether no node is on its way either, so that there is none to wait for before evicting."""
        return self.is_hopeless and not self.is_granted

    @property
    def resumes_at(self) -> float:
        """When a pause ends. Each is twice as long as the one before."""
        return self.since + min(PATIENCE * 2.0 ** min(self.pauses - 1, 16), _LONGEST_PAUSE)


class Placeholders(Struct, frozen=True):
    """So many like pods that never run, and that show an autoscaler what to buy."""

    spec: PodSpec  # of which only the requests, the tolerations and what selects nodes are set
    count: int
    one_per_node: bool = False


class Shortfall(Struct, frozen=True):
    """What some waiting pods have asked for, and what they still lack."""

    scale_up: ScaleUp
    age: float  # the seconds since `scale_up.since`
    members: int  # for which there is no room, even once the booting nodes are ready
    nodes: int | None  # that those need, if a node like them is known
    gpus: int  # that those ask for
    placeholders: int
