"""What the commands say of resource claims."""

import json
from pathlib import Path

import pytest

from gangline.formats.snapshots.memory import Memory
from tests.support import devices as dra
from tests.support.builders import flatten, pod, stamp
from tests.support.cli import gangline
from tests.support.replay import Replay

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "devices"


@pytest.fixture
def write(tmp_path):
    def write(*manifests, name="cluster.json"):
        (path := tmp_path / name).write_text(json.dumps(flatten(*manifests)))
        return path

    return write


def as_json(*arguments):
    done = gangline(*arguments, "-o", "json", "--now", stamp(0))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def full(**fields):
    running = dra.holding(pod("running", on="n0", owner=("ReplicaSet", "set"), **fields), 0, 1)
    return flatten(dra.classes(), dra.dra_node("n0", 2), running)


def test_the_guides_examples_print_what_it_says(monkeypatch):
    monkeypatch.chdir(ROOT)
    guide = (ROOT / "docs" / "guides" / "devices.md").read_text()
    blocks = (each.partition("```")[0] for each in guide.split("```console\n")[1:])
    shown = [block.partition("\n") for block in blocks]
    assert shown
    for command, _, output in shown:
        assert gangline(*command.split()[2:]).stdout == output


def test_a_manifests_pods_get_claims_from_their_templates():
    plan = as_json("plan", "-f", EXAMPLES / "cluster.yaml", "--with", EXAMPLES / "fraction.yaml")
    assert [(each["claim"], each["devices"]) for each in plan["claims"]] == [
        (f"default/evaluate-{index}-gpu", ["gpu.nvidia.com/node-0/gpu-0"]) for index in range(3)
    ]


def test_a_compute_domain_stands_for_the_template_that_it_would_get(write):
    spec = {"channel": {"resourceClaimTemplate": {"name": "pretrain-channel"}}}
    domain = {"apiVersion": "resource.nvidia.com/v1beta1", "kind": "ComputeDomain", "metadata": {"name": "d"}}
    job = write(name="job.yaml")
    job.write_text((EXAMPLES / "nvlink.yaml").read_text().partition("---\n")[2])
    plan = as_json("plan", "-f", EXAMPLES / "cluster.yaml", "-f", job, "-f", write(domain | {"spec": spec}))
    assert [each["node"] for each in plan["binds"]] == ["node-0", "node-2"]


def test_settling_frees_the_victims_devices_for_the_preemptor(write):
    plan = as_json("plan", "--settle", "-f", write(full(), dra.claiming(pod("urgent", priority=5))))
    assert [each["pod"] for each in plan["evictions"]] == ["default/running"]
    assert plan["claims"] == [{"claim": "default/urgent", "node": "n0", "devices": ["gpu.nvidia.com/n0/gpu-0"]}]


def test_an_added_node_has_copies_of_the_originals_devices(write):
    found = as_json("diff", "-f", write(full(), dra.claiming(pod("p"))), "--add-nodes=1", "--like=n0")
    assert [(each["pod"], each["node"]) for each in found["starts"]] == [("default/p", "n0-new-0")]


def test_a_drained_pod_gets_devices_elsewhere(write):
    found = as_json("diff", "-f", write(full(), dra.dra_node("n1", 2)), "--drain=n0")
    assert [(each["pod"], each["node"]) for each in found["starts"]] == [("default/running", "n1")]


def test_a_job_is_expected_to_start_when_the_devices_come_free(write):
    jobs = as_json("jobs", "-f", write(full(notes={"max-runtime": "11m"}), dra.claiming(pod("p"))))["jobs"]
    assert {each["gang"]: (each["gpus"], each["expectedStart"]) for each in jobs} == {
        "default/running": (2, None),
        "default/p": (1, stamp(600)),
    }


def test_a_share_is_listed_as_its_part_of_a_card(write):
    shares = [dra.holding(pod(name, on="n0"), 0, memory=20) for name in "ab"]
    cluster = write(dra.classes(), dra.dra_node("n0", 2, shared=True), *shares)
    assert [each["gpus"] for each in as_json("jobs", "-f", cluster)["jobs"]] == [0.25, 0.25]
    assert [(each["gpus"], each["free"]) for each in as_json("nodes", "-f", cluster)["nodes"]] == [(2, 1)]


def test_a_snapshot_keeps_no_drivers_parameters_and_a_redacted_one_no_selector_or_attribute(tmp_path):
    config = [{"opaque": {"driver": dra.NVIDIA, "parameters": {"token": "hunter"}}}]
    cards = [dra.gpu(0, site="zanzibar"), dra.gpu(1, site="quito")]
    wanted = dra.claiming(pod("p"), dra.request(of="lab.acme.io", where=[dra.having("site", "quito")]), config=config)
    cluster = dra.dra_node("n0")[0], dra.resource_slice("n0", cards), dra.device_class("lab.acme.io", config=config)
    replay = Replay(tmp_path, *cluster, wanted, memory=Memory())
    assert (replay.started, "hunter" in replay.plain) == (["p"], False)
    assert not [word for word in ("zanzibar", "quito", "site", "acme") if word in replay.redacted]
