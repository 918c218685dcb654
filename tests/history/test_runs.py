"""What the cluster shows of pods, as runs and as use."""

import pytest

from gangline.formats.kubernetes import wire
from gangline.history import queries
from gangline.history.records import Ending
from gangline.model.plans import Eviction, EvictionReason, EvictionRight
from gangline.model.pods import EVICTION_SIGNATURE, GangId
from gangline.render.others_names import preemptor_for_the_victim
from gangline.render.queue_messages import eviction_in_words
from gangline.serve.disruptions import disruption_of
from tests.support.builders import NOW, gang, pod, queue, stamp
from tests.support.devices import claim, claim_template, classes, dra_node, holding, request, using
from tests.support.planning import read
from tests.support.recording import HOUR, deleted, ended, evicted, reclaimed


def again(manifests, age):
    """The same pods, made anew."""
    fresh = {"creationTimestamp": stamp(-age)}
    return [
        each | {"metadata": each["metadata"] | fresh | {"uid": each["metadata"]["uid"] + "2"}} for each in manifests
    ]


def test_a_gang_is_one_run_with_its_queue_user_model_and_times(history):
    pods = gang("train", 2, gpu=4, on="h", age=600, queue="a", notes={"user": "ada"})
    for each in pods:
        each["status"]["startTime"] = stamp(0)
    history.put(queue("a", 8), pods).tick()
    assert history.runs() == []
    history.at(2 * HOUR).put([ended(each, 2 * HOUR - 5) for each in pods]).tick()
    [run] = history.runs()
    assert (run.gang, run.queue, run.user, run.model, run.gpus, run.pods) == ("train", "a", "ada", "H100", 8, 2)
    assert (run.submitted - NOW, run.started - NOW, run.ended - NOW) == (-600, 0, 2 * HOUR - 5)
    assert (run.outcome, run.gpu_seconds) == ("Completed", 8 * (2 * HOUR - 5))


def test_use_is_counted_while_it_runs_by_the_hour_and_the_model(history):
    history.at(1800).put(gang("mixed", 2, gpu=4, on=["h", "l"], age=-1800), pod("cpu", cpu=1, on="h")).at(7200).tick()
    assert history.hours("model") == {"H100": 6, "L4": 6}
    assert history.hours(until=NOW + HOUR) == {"default": 4}
    assert history.hours(since=NOW + HOUR, model="L4") == {"default": 4}


def test_claimed_gpus_count_even_if_the_claim_is_seen_after_its_pod_and_goes_before_it(history):
    whole, share = holding(pod("whole", on="d", age=0), 0, 1), holding(pod("share", on="d", age=0), 2, memory=20)
    history.put(classes(), dra_node("d", shared=True), whole[1], share).tick().at(2).put(whole[0]).tick()
    history.at(HOUR).remove(whole, share).tick()
    assert sorted((run.gang, run.gpus, run.model) for run in history.runs()) == [
        ("share", 0.25, "H100"),
        ("whole", 2, "H100"),
    ]
    assert history.hours() == {"default": 2.25}


@pytest.mark.parametrize("is_freed", [False, True])
@pytest.mark.parametrize(("cards", "memory", "gpus"), [((0, 1), None, 2), ((0,), 20, 0.25)])
def test_a_pod_that_ends_before_its_claim_is_seen_has_its_gpus(history, is_freed, cards, memory, gpus):
    held, one = holding(pod("one", on="d", age=0), *cards, memory=memory)
    history.put(classes(), dra_node("d", shared=bool(memory)), one).tick().at(2).put(ended(one, 2)).tick()
    history.at(3).put(held | {"status": {}} if is_freed else held).tick().at(60).tick()
    assert [(run.gpus, run.gpu_seconds) for run in history.runs()] == [(gpus, 2 * gpus)]


@pytest.mark.parametrize("goes", [False, True])
def test_the_template_tells_the_gpus_of_a_claim_that_was_never_seen(history, goes):
    one = pod("one", on="d", age=0, resourceClaims=[{"name": "gpus", "resourceClaimTemplateName": "two"}])
    one["status"]["resourceClaimStatuses"] = [{"name": "gpus", "resourceClaimName": "one-gpus-x7"}]
    history.put(classes(), dra_node("d"), claim_template("two", request(count=2)), one).tick().at(2)
    (history.remove(one) if goes else history.put(ended(one, 2))).tick().at(60).tick()
    assert [run.gpus for run in history.runs()] == [2]


def test_a_claim_that_ended_pods_shared_counts_once(history):
    members = using([ended(each, 2) for each in gang("g", 2, on="d", age=0)], "both")
    held, stays = holding(pod("stays", on="d", age=0), 3)
    beside = using(ended(pod("beside", on="d", age=0), 2), "stays")
    history.at(3).put(classes(), dra_node("d"), claim("both", request(count=2)), members, held, stays, beside)
    history.tick().at(60).tick()
    assert sorted((run.gang, run.gpus) for run in history.runs()) == [("beside", 0), ("g", 2)]


@pytest.mark.parametrize(("stop", "outcome"), [(deleted, "Deleted"), (reclaimed, "Reclaimed")])
def test_a_gang_that_is_stopped_in_its_first_second_is_one_run_that_did_not_fail(history, stop, outcome):
    pods = gang("train", 3, gpu=4, on="h", age=0)
    history.put(pods)
    for each in pods:
        history.put(stop(each, 0), ended(stop(each, 0), 0, "Failed"))
    history.tick()
    assert [(run.outcome, run.pods) for run in history.runs()] == [(outcome, 3)]


@pytest.mark.parametrize("grace", [30, 0])  # the kubelet's own last delete leaves none
@pytest.mark.parametrize(("stop", "outcome"), [(deleted, "Deleted"), (reclaimed, "Reclaimed")])
def test_a_gang_first_seen_after_it_exited_in_the_second_of_its_deletion_did_not_fail(history, stop, outcome, grace):
    pods = [deleted(stop(each, 0), 0, grace) for each in gang("train", 3, gpu=4, on="h", age=0)]
    history.put([ended(each, 0, "Failed") for each in pods]).tick()
    assert [(run.outcome, run.pods) for run in history.runs()] == [(outcome, 3)]


@pytest.mark.parametrize(
    ("phase", "exited", "grace", "outcome"),
    [("Failed", 9, 30, "Failed"), ("Succeeded", 10, 0, "Completed"), ("Succeeded", 10, 30, "Deleted")],
)
def test_a_pod_first_seen_both_ended_and_deleted_goes_by_which_came_first(history, phase, exited, grace, outcome):
    history.at(11).put(deleted(ended(pod("p", gpu=1, on="h", age=0), exited, phase), 10, grace)).tick()
    assert [run.outcome for run in history.runs()] == [outcome]


@pytest.mark.parametrize(
    ("stop", "outcome"),
    [(deleted, "Deleted"), (reclaimed, "Reclaimed"), (lambda each, at: ended(each, at, "Failed"), "Failed")],
    ids=["deleted", "evicted", "failed"],
)
@pytest.mark.parametrize("last_delete", [2, 3])
def test_a_pod_whose_claim_is_not_seen_yet_ends_as_it_first_showed(history, stop, outcome, last_delete):
    _, one = holding(pod("one", on="d", age=0), 0, 1)
    history.put(classes(), dra_node("d"), one).tick().at(2).put(stop(one, 2)).tick()
    history.at(3).put(deleted(ended(stop(one, 2), 2, "Failed"), last_delete, grace=0)).tick().at(60).tick()
    assert [(run.outcome, run.ended - NOW) for run in history.runs()] == [(outcome, 2)]


def test_another_schedulers_pods_and_those_that_never_started_are_no_runs(history):
    pods = [pod("theirs", gpu=1, on="h", schedulerName="default-scheduler"), pod("waited", gpu=1)]
    history.put(pods).tick().at(HOUR).remove(pods).tick()
    assert (history.runs(), history.hours()) == ([], {})


@pytest.mark.parametrize(
    ("ends", "outcome"),
    [
        ([lambda p: ended(p, 90), lambda p: ended(p, 100, "Failed")], "Failed"),
        ([lambda p: ended(p, 90, "Failed"), lambda p: deleted(p, 95)], "Failed"),
        ([lambda p: ended(p, 90), lambda p: deleted(p, 95)], "Completed"),
        ([lambda p: deleted(p, 90), lambda p: ended(deleted(p, 90), 95, "Failed")], "Deleted"),
        ([lambda p: reclaimed(p, 90), lambda p: ended(p, 95, "Failed")], "Reclaimed"),
        ([lambda p: reclaimed(p, 90), lambda p: ended(p, 95)], "Completed"),
        ([lambda p: evicted(p, 90, "for secret/pod", "EvictionByEvictionAPI"), lambda p: deleted(p, 95)], "Disrupted"),
    ],
)
def test_the_cause_names_how_a_run_ended_and_not_what_followed(history, ends, outcome):
    pods = gang("g", 2, gpu=1, on="h", age=0)
    history.put(pods).tick().at(100).put([end(each) for end, each in zip(ends, pods, strict=True)])
    history.at(130).remove(pods).tick()
    assert [(run.outcome, "secret" in run.detail) for run in history.runs()] == [(outcome, False)]


def test_a_victim_that_returns_has_two_runs_and_the_first_says_for_whom(history):
    first = gang("small", 2, gpu=4, on="h", age=0)
    history.put(first).tick().at(HOUR).put([reclaimed(each, HOUR) for each in first]).at(HOUR + 30).remove(first)
    second = again(first, age=-2 * HOUR)
    history.at(2 * HOUR).put(second).tick().at(3 * HOUR).put([ended(each, 3 * HOUR) for each in second]).tick()
    assert [(run.outcome, run.for_namespace, run.for_gang, run.for_queue) for run in history.runs()] == [
        ("Reclaimed", "ml", "big", "b"),
        ("Completed", "", "", ""),
    ]
    runs, [eviction] = queries.runs_of(history.database, "default", "small", "", None, 10)
    assert (len(runs), eviction.pods, eviction.gpus, eviction.time) == (2, 2, 8, NOW + HOUR)


def test_an_elastic_pod_that_is_evicted_or_replaced_ends_no_run(history):
    pods = gang("elastic", 3, 2, gpu=1, on="h", age=0)
    history.put(pods).tick().at(100).put(reclaimed(pods[2], 100)).at(130).remove(pods[2]).tick()
    pods[2:] = again(pods[2:], age=-500)
    history.at(500).put(pods[2]).tick().at(1000).put([ended(each, 1000) for each in pods]).tick()
    assert [(run.outcome, run.gpus, run.gpu_seconds) for run in history.runs()] == [("Completed", 3, 2630)]
    assert [each.pods for each in queries.runs_of(history.database, "default", "elastic", "", None, 10)[1]] == [1]


def test_a_pod_that_comes_and_goes_between_two_writes_is_recorded(history):
    history.put(brief := pod("brief", gpu=1, on="h", age=0)).at(0.2).remove(brief).tick()
    assert [(run.gang, run.outcome) for run in history.runs()] == [("brief", "Deleted")]


def test_a_name_that_no_database_takes_stops_nothing(history):
    noise = "".join(chr(0x4E00 + index * 37 % 9000) for index in range(5000))
    pods = [pod(f"p{index}", gpu=1, on="h", notes={"user": user}) for index, user in enumerate(["a\0b", noise])]
    history.put([ended(each, 0) for each in pods]).tick()
    assert [run.user[:6] for run in history.runs()] == ["a\\x00b", noise[:6]]


def test_a_tenant_reads_no_name_of_another_namespace(history):
    pods = [pod("mine", gpu=1, on="h", age=0, ns="us"), pod("theirs", gpu=2, on="h", age=0, ns="them")]
    history.put(pods).tick().at(HOUR).put(reclaimed(pods[0], HOUR, "them/an odd, name")).remove(pods).tick()
    tenant = {"visible": frozenset({"us"})}
    [run] = history.runs(**tenant)
    assert (run.for_gang, run.for_queue) == ("", "b")
    assert run.detail == "reclaimed for a gang of queue b, which is within its quota"
    assert history.hours("user", **tenant) == {None: 2, "us": 1}
    assert history.hours(user="them", **tenant) == history.hours(namespace="them", **tenant) == {}


@pytest.mark.parametrize("name", ["big", "a; b of queue c, overrun back to its minimum"])
@pytest.mark.parametrize("reason", EvictionReason)
def test_each_reason_is_read_back_from_what_the_scheduler_writes(reason, name):
    right = {"Reserved": EvictionRight.RESERVATION, "Moved": EvictionRight.MOVABLE}.get(
        reason, EvictionRight.WITHIN_QUOTA
    )
    words = eviction_in_words(Eviction(read(pod("p")), GangId("ml", name), reason, 60, queue="q", right=right))
    condition = wire.Condition("DisruptionTarget", "True", message=EVICTION_SIGNATURE + words)
    found = disruption_of(wire.PodStatus(conditions=[condition]))
    for_whom = () if reason in ("GangIncomplete", "OutOfTime") else ("ml", name, "q")
    assert found == Ending(reason, found.detail, *for_whom)


@pytest.mark.parametrize("is_there", [True, False])
def test_a_preemptor_of_another_namespace_is_found_by_its_uid_after_a_restart_too(history, is_there):
    victim, (nominee, _) = pod("victim", gpu=1, on="h"), gang("big", 2, gpu=1, ns="ml")
    eviction = Eviction(read(victim), GangId("ml", "big"), EvictionReason.RECLAIMED, queue="b")
    words = eviction_in_words(eviction, preemptor_for_the_victim(eviction, read(nominee)))
    history.put(victim).tick().kill()
    history.at(HOUR).put(evicted(victim, HOUR, EVICTION_SIGNATURE + words), [nominee] * is_there).start()
    [run] = history.remove(victim).tick().runs()
    assert (run.outcome, run.for_gang, run.for_queue) == ("Reclaimed", "big" * is_there, "b")
    assert (run.detail == "reclaimed for gang ml/big of queue b") == is_there
