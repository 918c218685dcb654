"""`snapshot`, `diff` and `--with` as a user runs them, from files."""

import gzip
import json
from pathlib import Path

import pytest

from gangline.cli import diff_command, inputs
from gangline.engine.api import Engine
from gangline.engine.api.what_if import WITHOUT
from gangline.model.settings import Settings
from tests.support import devices as dra
from tests.support.builders import (
    GPU,
    NOW,
    REQUIRED,
    apart,
    beside,
    budget,
    expression,
    flatten,
    gang,
    node,
    nodes,
    pod,
    pods,
    queue,
    spread,
    stamp,
)
from tests.support.cli import gangline
from tests.support.planning import read
from tests.support.replay import custom, template
from tests.support.storage import mounting

# Every release must read these files as they are. Add another beside them; do not edit them.
VERSION_1 = Path(__file__).with_name("snapshot-version-1.json")
EVERY_KIND = Path(__file__).with_name("snapshot-version-1-every-kind.json")


@pytest.fixture
def file(tmp_path):
    def write(name, *content):
        (tmp_path / name).write_text(content[0] if isinstance(content[0], str) else json.dumps(flatten(*content)))
        return tmp_path / name

    return write


def as_json(*arguments):
    done = gangline(*arguments, "-o", "json")
    assert (done.returncode, done.stderr) == (0, "")
    return {key: value for key, value in json.loads(done.stdout).items() if value and key != "stats"}


def test_version_1_is_read_with_its_time_settings_and_memory():
    plan = as_json("plan", "-f", VERSION_1)
    (eviction,) = plan["evictions"]
    assert eviction.items() >= {"pod": "ml/low-1", "node": "n0", "for": "ml/s", "reason": "Reclaimed"}.items()
    reasons = {entry["gang"]: entry["reason"] for entry in plan["waiting"]}
    assert reasons == {"ml/s": "WaitingForRoom", "ml/odd": "Invalid", "ml/refused": "SchedulerError"}


def test_version_1_is_read_with_every_kind_that_it_can_hold():
    engine = inputs.read(inputs.Source([str(EVERY_KIND)], None, None), {}).engine
    assert len(engine.objects()) == len(json.loads(EVERY_KIND.read_text())["items"])
    assert as_json("plan", "-f", EVERY_KIND)["binds"]


def test_a_later_releases_setting_is_skipped_with_a_warning(file):
    later = file("later", VERSION_1.read_text().replace('"searchBudget"', '"aLaterSetting": 1, "searchBudget"'))
    done = gangline("plan", "-f", later)
    assert (done.returncode, "ml/low-1" in done.stdout) == (0, True)
    assert "lacks the snapshot's settings aLaterSetting, so its plan may differ" in done.stderr


@pytest.mark.parametrize("name", ["s.json", "s.json.gz"])
def test_a_snapshot_that_is_cut_off_is_refused(tmp_path, name):
    path = tmp_path / name
    assert gangline("snapshot", path, "-f", VERSION_1).returncode == 0
    whole = path.read_bytes()
    for length in (len(whole) // 2, len(whole) - 3):  # the second is just after the last item
        path.write_bytes(whole[:length])
        done = gangline("plan", "-f", path)
        assert (done.returncode, done.stdout, "cut off" in done.stderr) == (2, "", True), done.stderr


def test_flags_and_given_settings_override_a_snapshots(file):
    assert "evictions" not in as_json("plan", "-f", VERSION_1, "--now", "2026-06-01T11:59:10Z")
    assert as_json("plan", "-f", VERSION_1, "--node-selector", "!x")["binds"] == [{"pod": "ml/s-0", "node": "n1"}]
    assert "evictions" not in as_json("plan", "-f", VERSION_1, "--config", file("c", "pauseEvictions: true"))
    assert "evictions" in as_json("plan", "-f", VERSION_1, "--config", file("c", "searchBudget: 99"))


def test_a_snapshot_is_compressed_redacted_and_combined(file, tmp_path):
    packed = tmp_path / "s.json.gz"
    assert gangline("snapshot", packed, "-f", VERSION_1).returncode == 0
    assert json.loads(gzip.decompress(packed.read_bytes()))["capturedAt"] == "2026-06-01T12:00:00.250000Z"
    assert as_json("plan", "-f", packed) == as_json("plan", "-f", VERSION_1)
    public = gangline("snapshot", "-", "--redact", "-f", packed)
    assert (public.stderr, "low-1" in public.stdout) == ("", False)
    assert len(as_json("plan", "-f", file("public", public.stdout))["evictions"]) == 1
    more = file("more", node("n2", gpu=1, pool="gpu"))
    assert as_json("plan", "-f", packed, "-f", more)["binds"] == [{"pod": "ml/s-0", "node": "n2"}]


def test_with_adds_a_job_and_changes_a_queue(file):
    base = "-f", file("base", nodes(1, gpu=2), queue("a", 1, limit=1))
    job = custom("batch/v1", "Job", "j", parallelism=2, template=template(pod("x", gpu=1, queue="a")))
    more = "--with", file("job", job), "--with", file("queue", queue("a", 2))
    assert len(as_json("plan", *base, *more[:2])["binds"]) == 1
    assert len(as_json("plan", *base, *more)["binds"]) == 2
    assert as_json("queues", *base, *more)["queues"][0]["demand"][GPU] == "2"
    assert len(as_json("explain", *base, *more)["pods"]) == 2


def test_a_change_of_quota(file):
    running = pods("a", 2, gpu=1, on="n0", queue="a")
    base = file("base", nodes(1, gpu=2), queue("a", 2), queue("b", 0), running, pod("b\x1b", gpu=1, queue="b"))
    flags = "diff", "-f", base, "--now", stamp(0), "--with", file("new", queue("a", 1), queue("b", 1))
    found = as_json(*flags)
    assert [(each["for"], each["reason"]) for each in found["evicted"]] == [("default/b\x1b", "Reclaimed")]
    assert [(each["before"], each["after"]) for each in found["reasons"]] == [("Unschedulable", "WaitingForRoom")]
    assert [list(each.values()) for each in found["shares"]] == [["a", GPU, "2", "1"], ["b", GPU, "0", "1"]]
    assert [each["pod"] for each in as_json(*flags, "--settle")["starts"]] == ["default/b\x1b"]
    table = gangline(*flags).stdout
    assert "\x1b" not in table
    assert table.splitlines()[-1].startswith("1 pod would now be evicted; 1 pod would wait for a new reason; the fair")


def test_a_change_of_settings(file):
    found = as_json("diff", "-f", VERSION_1, "--with-config", file("c", "pauseEvictions: true"))
    assert [each["pod"] for each in found["spared"]] == ["ml/low-1"]
    assert gangline("diff", "-f", VERSION_1, "--without", "ports").stdout == "Nothing would change.\n"


def compared(*manifests, **change):
    loaded = inputs.Loaded(Engine(Settings(), map(read, flatten(*manifests))), NOW)
    nothing = {"files": [], "config": None, "drain": [], "drain_selector": None, "add_nodes": 0, "like": None}
    return diff_command.difference(loaded, diff_command.Change(**nothing | {"without": []} | change), settled=False)


def daemon(on):
    term = {"matchFields": [expression("metadata.name", "In", on)]}
    return pod(
        "d", 1, on=on, owner=("DaemonSet", "d"), affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
    )


@pytest.mark.parametrize("change", [{"drain": ["n0"]}, {"drain_selector": "old"}])
def test_a_drain(change):
    running = daemon("n0"), pod("bare", 1, on="n0"), pod("owned", 1, on="n0", owner=("Job", "j"), priority=1)
    found, drained, *_ = compared(node("n0", gpu=3, old=""), node("n1", gpu=1), *running, pod("w", 1), **change)
    assert [pod.name for pod in drained] == ["bare", "owned"]
    assert [(each.pod.name, each.node) for each in found.starts] == [("owned", "n1")]
    assert [each.pod.name for each in found.no_longer_starts] == ["w"]


def test_added_nodes_come_with_their_daemons():
    waiting = pods("w", 3, gpu=1, labels={"a": "b"}, affinity=apart(a="b")), pod("big", gpu=3)
    found = compared(node("n0", gpu=3, cordoned=True), daemon("n0"), *waiting, add_nodes=2, like="n0").comparison
    assert sorted(each.node for each in found.starts) == ["n0-new-0", "n0-new-1"]
    assert "big" not in [each.pod.name for each in found.starts]


_N0, _OTHER = node("n0", gpu=1), pod("other", gpu=1, on="n0", port=80, labels={"a": "b"})
BLOCKED = {
    "taints": [node("n0", taints=["a:NoSchedule"]), pod("p")],
    "cordons": [node("n0", cordoned=True, taints=["node.kubernetes.io/unschedulable:NoSchedule"]), pod("p")],
    "node-affinity": [_N0, pod("p", nodeSelector={"a": "b"})],
    "ports": [_N0, _OTHER, pod("p", port=80)],
    "pod-affinity": [_N0, pod("p", affinity=beside(a="b"))],
    "anti-affinity": [_N0, _OTHER, pod("p", affinity=apart(a="b"))],
    "spread": [_N0, pod("p", topologySpreadConstraints=[spread("zone")])],
    "topology": [_N0, *gang("p", 1, notes={"topology-required": "rack"})],
    "volumes": [_N0, pod("p", volumes=mounting("gone"))],
    "claims": [_N0, *dra.using(pod("p"), "gone")],
    "device-taints": [*dra.classes(), *dra.dra_node("n0"), dra.taint_rule("all"), pod("p", gpu=1)],
    "gates": [_N0, pod("p", schedulingGates=[{"name": "hold"}])],
    "limits": [_N0, queue("default", limit=0), pod("p", gpu=1)],
    "reserves": [_N0, queue("a", 1, reserve=1), pod("p", gpu=1)],
    "min-runtime": [_N0, _OTHER, queue("default", minRuntime="1h"), pod("p", gpu=1, priority=1)],
    "disruption-budgets": [
        *(node("n0", gpu=1), node("n1", gpu=1), _OTHER, pod("older", gpu=1, on="n1", age=999)),
        *(budget("b", 0, a="b"), pod("p", gpu=1, priority=1)),
    ],
}


@pytest.mark.parametrize("kind", WITHOUT)
def test_each_kind_of_constraint_can_be_switched_off(kind):
    found = compared(BLOCKED[kind], without=[kind]).comparison
    assert found.starts or found.evicted
    assert not any(compared(BLOCKED[kind], without=[other for other in WITHOUT if other != kind]).comparison[:5])


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("diff -f V", "give a change to compare: --with FILE"),
        ("diff -f V --without gravity", "is not one of taints, cordons"),
        ("diff -f V --drain n9", "there is no node 'n9'"),
        ("diff -f V --drain-selector a=b", "no node matches"),
        ("diff -f V --add-nodes 2", "go together"),
        ("snapshot NOWHERE -f V", "cannot write"),
        ("snapshot / -f V", "cannot write /: Is a directory"),
        ("snapshot /dev/full -f V", "No space left"),
        ("plan -f V --with NOWHERE", "No such file"),
        ("plan -f NEWER", "reads up to version 1 (gangline.dev/v1); upgrade gangline"),
        ("plan -f NODE -f V", "give it first"),
        ("run --keep-snapshots 3", "needs --snapshots"),
        ("run --snapshots NODE", "it is not a folder"),
    ],
)
def test_bad_input(file, tmp_path, arguments, complaint):
    newer = file("newer", VERSION_1.read_text().replace('"version": 1', '"version": 2'))
    paths = {"V": VERSION_1, "NEWER": newer, "NODE": file("node", node("x")), "NOWHERE": tmp_path / "no" / "s.json"}
    done = gangline(*(paths.get(word, word) for word in arguments.split()))
    assert (done.returncode, complaint in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr
