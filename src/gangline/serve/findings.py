"""What the page knows of the cluster, as plain values that a worker can send."""

import re
from functools import cache
from typing import NamedTuple

from gangline.engine.api import Engine
from gangline.model.cluster import Namespace
from gangline.model.listings import JobStatus, NodeStatus
from gangline.model.plans import Eviction, Plan, Waiting
from gangline.model.pods import GangId
from gangline.model.reports import IdleGpus, QueueStatus, Report
from gangline.render.dated import bearing_lines
from gangline.render.listings import in_listing_order, main_entries
from gangline.render.messages import reserved_in_words, waiting_message
from gangline.render.queue_messages import cost_in_words, denials_in_words, grounds_in_words
from gangline.render.queue_rows import queues_shown
from gangline.render.reason_lines import details, sentence
from gangline.render.scale_ups import shortfall_in_words

USUAL_KEY = re.compile(r"(?<![\w./-])([a-z0-9][a-z0-9-]*)/[\w.-]*\w")  # namespace/name, in any text

# The ends of the label keys by which clusters commonly group their nodes, the narrowest first.
_DOMAINS = "rack", "clique", "leaf", "subblock", "block", "spine", "pool", "nodegroup", "zone"
_MAX_DOMAIN_KEYS = 8
_MAX_DENIALS = 8


class Listing(NamedTuple):
    """The cluster as it stands."""

    now: float
    jobs: list[JobStatus]  # in the order of `gangline jobs`
    nodes: list[NodeStatus]
    report: Report
    queues: list[QueueStatus]  # those of the report that get a row
    idle: dict[str, IdleGpus]
    domains: dict[str, list[str]]  # by a label's key, its value on each of `nodes`
    namespaces: frozenset[str]
    models: list[str]
    oddly_named: list[GangId]  # that `USUAL_KEY` would not find whole, the longest first


class Explanation(NamedTuple):
    """Why a gang's pods wait."""

    code: str
    message: str
    lines: tuple[str, ...]  # at length, with what would start it. An indented line belongs to the one before.
    denials: tuple[str, ...]  # why nothing is evicted for it


class Victim(NamedTuple):
    """A gang that the next pass evicts, whole or in part."""

    gang: GangId
    preemptor: GangId
    pods: int
    words: str


class Explanations(NamedTuple):
    """What the next pass would do."""

    waiting: dict[GangId, Explanation]
    starting: frozenset[GangId]
    victims: list[Victim]


def listing_of(engine: Engine, now: float) -> Listing:
    jobs, nodes = in_listing_order(engine.job_statuses(now)), engine.node_statuses(now)
    labels = [node.labels if (node := engine.node(each.name)) else {} for each in nodes]
    keys = sorted(set().union(*labels))
    usual = (key for word in _DOMAINS for key in keys if re.search(rf"{word}(-?(id|name))?$", key))
    chosen = [key for key in dict.fromkeys([*engine.settings.topology, *usual]) if key in keys][:_MAX_DOMAIN_KEYS]
    namespaces = {each.name for each in engine.objects() if isinstance(each, Namespace)}
    namespaces.update(pod.namespace for pod in engine.pods.values())
    domains = {key: [each.get(key, "") for each in labels] for key in chosen}
    report, models = engine.report(now), sorted({node.model for node in nodes if node.gpus and node.model})
    queues = queues_shown(report, engine.queues)
    odd = sorted((job.gang for job in jobs if not USUAL_KEY.fullmatch(str(job.gang))), key=lambda gang: -len(gang.name))
    idle = engine.idle_gpus(now)
    return Listing(now, jobs, nodes, report, queues, idle, domains, frozenset(namespaces), models, odd)


def explanations_of(engine: Engine, plan: Plan, now: float) -> Explanations:
    bearings_on = engine.bearings(now)
    lines_of, evicted = cache(lambda reason: tuple(details(reason))), dict[tuple[GangId, GangId], list[Eviction]]()

    def explanation(entry: Waiting) -> Explanation:
        lines = [*lines_of(entry.reason)]
        lines += [sentence(shortfall_in_words(entry.shortfall))] if entry.shortfall else []
        lines += [sentence(reserved_in_words(entry.reserved))] if entry.reserved else []
        lines += bearing_lines(bearings_on(entry), now)
        denials = tuple(words for words, _ in denials_in_words(entry)[:_MAX_DENIALS])
        return Explanation(entry.reason.code, waiting_message(entry), tuple(lines), denials)

    for eviction in plan.evictions:
        evicted.setdefault((eviction.pod.membership.gang, eviction.preemptor), []).append(eviction)
    return Explanations(
        {gang: explanation(entry) for gang, entry in main_entries(plan).items()},
        frozenset(bind.pod.membership.gang for bind in plan.binds),
        [
            Victim(gang, preemptor, len(theirs), f"{grounds_in_words(theirs[0])}; {cost_in_words(theirs)}")
            for (gang, preemptor), theirs in evicted.items()
        ],
    )
