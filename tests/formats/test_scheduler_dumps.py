import json
import zipfile

import pytest

from gangline.formats.errors import InputError
from gangline.formats.sources import read_items
from tests.support.builders import node, pod, queue

VOLCANO = "scheduling.volcano.sh/v1beta1"


def read(*paths):
    """Objects by (kind, apiVersion, name), and the warnings."""
    warnings = []
    items = list(read_items([str(path) for path in paths], warnings.append))
    found = {item[1:4]: json.loads(bytes(item.raw)) for item in items}
    assert len(found) == len(items)
    return found, "\n".join(warnings)


def bare(item):
    return {key: value for key, value in item.items() if key not in ("kind", "apiVersion")}


def named(name, **fields):
    return {"metadata": {"name": name}} | fields


def nodes_of_pods(found):
    return {name: value["spec"].get("nodeName") for (kind, _, name), value in found.items() if kind == "Pod"}


def kai_snapshot(**arrays):
    return json.dumps({"config": {}, "schedulerParams": {"schedulerName": "kai-a"}, "rawObjects": arrays})


@pytest.mark.parametrize("name", ["snapshot.json", "snapshot.zip"])
def test_kai_objects_take_their_type_from_their_key(tmp_path, name):
    text = kai_snapshot(
        pods=[bare(pod("p"))],
        nodes=[bare(node("n0"))],
        queues=[named("q")],
        podGroups=[named("g")],
        topologies=[named("t")],
        configMaps=[named("secret")],
        priorityClasses=None,
    )
    (tmp_path / "snapshot.json").write_text(text)
    with zipfile.ZipFile(tmp_path / "snapshot.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("snapshot.json", text)
    found, warnings = read(tmp_path / name)
    assert set(found) == {
        ("Node", "v1", "n0"),
        ("Pod", "v1", "default/p"),
        ("Queue", "scheduling.run.ai/v2", "q"),
        ("PodGroup", "scheduling.run.ai/v2alpha2", "g"),
        ("Topology", "kai.scheduler/v1alpha1", "t"),
    }
    assert "no PodDisruptionBudgets" in warnings
    assert "--scheduler-name kai-a" in warnings


@pytest.mark.parametrize(
    ("on", "spec", "status", "expected"),
    [
        (None, {}, {}, "n0"),
        ("n1", {}, {"phase": "Pending"}, "n1"),
        (None, {}, {"phase": "Failed"}, None),
        (None, {"backoffLimit": 3}, {"phase": "Failed", "failedAttempts": 2}, "n0"),
        (None, {"backoffLimit": 3}, {"phase": "Failed", "failedAttempts": 3}, None),
        (None, {"selectedNode": "gone"}, {}, None),
    ],
)
def test_a_live_bind_request_puts_its_pod_on_the_node(tmp_path, on, spec, status, expected):
    spec = {"podName": "p", "selectedNode": "n0"} | spec
    request = {"metadata": {"namespace": "default"}, "spec": spec, "status": status}
    text = kai_snapshot(pods=[pod("p", on=on), pod("p", ns="other")], nodes=[node("n0")], bindRequests=[request])
    (tmp_path / "dump").write_text(text)
    assert nodes_of_pods(read(tmp_path / "dump")[0]) == {"default/p": expected, "other/p": None}


def test_a_broken_kai_snapshot_says_where(tmp_path):
    (tmp_path / "dump").write_text(kai_snapshot(pods=[7]))
    with pytest.raises(InputError, match="dump: KAI's `pods`: a Pod in it is not an object"):
        read(tmp_path / "dump")


def tasks(**states):
    made = {name: pod(name, on="n0" if status == 32 else None) for name, status in states.items()}
    return {
        name: {"UID": name, "NodeName": "" if status == 1 else "n0", "Status": status, "Pod": bare(made[name])}
        for name, status in states.items()
    }


def job(name, queue_name, members):
    group = named(name, spec={"queue": queue_name, "priorityClassName": f"class-{name}"}, Version="v1beta1")
    return {"UID": name, "Priority": 70, "Tasks": members, "PodGroup": group}


NODES = {"n0": {"Name": "n0", "Node": bare(node("n0")), "Tasks": tasks(running=32, binding=8, foreign=32)}}
HYPER_NODES = {"s0": {"Name": "s0", "HyperNode": named("s0", spec={"tier": 1}), "Parent": "", "Children": {}}}
JOBS = {"a": job("a", "qa", tasks(running=32, binding=8, pipelined=4, pending=1)), "b": job("b", "qb", None)}
MAPS = [NODES, {"1": {"s0": {}}}, None, {"s0": {"n0": {}}}, HYPER_NODES, JOBS]


def volcano_dump(folder, maps=MAPS):
    (folder / "dump").write_text("".join(json.dumps(value) + "\n" for value in maps))
    return folder / "dump"


@pytest.mark.parametrize("maps", [MAPS, MAPS[:2] + MAPS[3:]], ids=["six", "five"])
def test_a_volcano_dump(tmp_path, maps):
    found, warnings = read(volcano_dump(tmp_path, maps))
    on_nodes = {f"default/{name}": "n0" for name in ("running", "binding", "foreign")}
    assert nodes_of_pods(found) == on_nodes | {"default/pipelined": None, "default/pending": None}
    assert {key for key in found if key[0] != "Pod"} == {
        ("Node", "v1", "n0"),
        ("HyperNode", "topology.volcano.sh/v1alpha1", "s0"),
        *(("PodGroup", VOLCANO, name) for name in "ab"),
        *(("Queue", VOLCANO, f"q{name}") for name in "ab"),
        *(("PriorityClass", "scheduling.k8s.io/v1", f"class-{name}") for name in "ab"),
    }
    assert found["PriorityClass", "scheduling.k8s.io/v1", "class-a"]["value"] == 70
    assert "--scheduler-name volcano" in warnings
    assert "weight 1 and no limits: qa, qb;" in warnings


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("api_version", [VOLCANO, "gangline.dev/v1alpha1"])
def test_what_a_file_gives_needs_no_stand_in(tmp_path, order, api_version):
    given = [queue("qa") | {"apiVersion": api_version}, named("class-a", kind="PriorityClass", value=5)]
    (tmp_path / "given").write_text(json.dumps(given))
    found, warnings = read(*[volcano_dump(tmp_path), tmp_path / "given"][::order])
    assert sorted(name for kind, _, name in found if kind == "Queue") == ["qa", "qb"]
    assert sorted(value["value"] for key, value in found.items() if key[0] == "PriorityClass") == [5, 70]
    assert "no limits: qb;" in warnings


def test_old_dumps_and_one_with_no_nodes(tmp_path):
    found, warnings = read(volcano_dump(tmp_path, [NODES]))
    assert len(found) == 4
    assert "from an old release, or cut off" in warnings
    assert ("PodGroup", VOLCANO, "a") in read(volcano_dump(tmp_path, [NODES, {}, {}, JOBS]))[0]
    assert ("PodGroup", VOLCANO, "a") in read(volcano_dump(tmp_path, [{}, *MAPS[1:]]))[0]


@pytest.mark.parametrize("lines", [2, 3, 4, 5])
def test_a_volcano_dump_cut_between_lines(tmp_path, lines):
    with pytest.raises(InputError, match="cut off"):
        read(volcano_dump(tmp_path, MAPS[:lines]))
