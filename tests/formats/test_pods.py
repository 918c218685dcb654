"""Requests, gang membership and what is unsupported."""

import pytest

from gangline.model.pod_spec import HostPort
from tests.support.builders import KEY, REQUIRED, container, pod, term
from tests.support.planning import read


def sidecar(**size):
    return container("sidecar", restartPolicy="Always", **size)


def requests(manifest):
    return dict(read(manifest).spec.requests)


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"initContainers": [container(cpu=3)]}, 3000),
        ({"initContainers": [sidecar(cpu=1)]}, 3000),
        ({"initContainers": [sidecar(cpu=1), container(cpu=4)]}, 5000),
        ({"initContainers": [container(cpu=4), sidecar(cpu=1)]}, 4000),
        ({"overhead": {"cpu": "100m"}}, 2100),
        ({"resources": {"requests": {"cpu": "6"}}, "overhead": {"cpu": "1"}}, 7000),
        ({"resources": {"limits": {"cpu": "6"}}}, 2000),
        ({"resources": {"limits": {"cpu": "6"}}, "containers": [container()]}, 6000),
        ({"containers": [{"resources": {"limits": {"cpu": 1.5}}}]}, 1500),
        ({"containers": [{"resources": {"limits": {"cpu": 4}, "requests": {"cpu": "0"}}}]}, None),
    ],
)
def test_requests(spec, millicores):
    assert requests(pod("p", cpu=2, **spec)).get("cpu") == millicores


def test_fractions_are_summed_before_they_are_rounded():
    assert requests(pod("p", containers=[container(memory="1500m")] * 2)) == {"memory": 3, "pods": 1}


@pytest.mark.parametrize(
    ("asked", "actual", "allocated", "reason", "millicores"),
    [(1, 2, 1, None, 2000), (1, 1, 3, None, 3000), (4, 1, 1, "Deferred", 4000), (4, 1, 1, "Infeasible", 1000)],
)
def test_a_resize_in_progress(asked, actual, allocated, reason, millicores):
    resizing = pod("p", cpu=asked, on="n0")
    status = {"name": "main", "resources": {"requests": {"cpu": actual}}, "allocatedResources": {"cpu": allocated}}
    resizing["status"] |= {"containerStatuses": [status]}
    resizing["status"] |= {"conditions": [{"type": "PodResizePending", "reason": reason}]} if reason else {}
    assert requests(resizing)["cpu"] == millicores


def test_host_ports_of_sidecars_count_and_those_of_init_containers_do_not():
    inits = [sidecar(ports=[{"containerPort": 1}]), container(ports=[{"containerPort": 2}])]
    assert read(pod("p", initContainers=inits, hostNetwork=True)).spec.ports == (HostPort(1),)


def test_label_keys_are_merged_into_an_affinity_only_if_no_server_has_done_it():
    keyed = term(app="x") | {"matchLabelKeys": ["rev"], "mismatchLabelKeys": ["team"]}
    manifest = pod("p", labels={"rev": "1", "team": "a"}, affinity={"podAffinity": {REQUIRED: [keyed]}})

    def operators():
        return [(r.key, r.operator) for r in read(manifest).spec.affinity[0].pods.labels]

    assert operators() == [("app", "In"), ("rev", "In"), ("team", "NotIn")]
    manifest["metadata"]["resourceVersion"] = "7"
    assert operators() == [("app", "In")]


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"labels": {KEY + "gang": "g", "a": "1"}, "notes": {"gang-by": "a"}}, "g"),
        ({"labels": {"a": "1", "b": "2"}, "notes": {"gang-by": "b, a"}, "owner": ("Job", "j")}, "1-2"),
        ({"notes": {"min-members": 2}, "owner": ("Job", "j")}, "j"),
        (
            {"notes": {"min-members": 2}, "owner": ("ReplicaSet", "web-5d"), "labels": {"pod-template-hash": "5d"}},
            "web",
        ),
        ({"notes": {"min-members": 2}, "owner": ("ReplicaSet", "bare-set")}, "bare-set"),
        ({"owner": ("Job", "j")}, "p"),
    ],
)
def test_a_pods_gang(fields, name):
    made = read(pod("p", **fields))
    assert (str(made.membership.gang), made.blocker) == (f"default/{name}", None)


def test_a_rolling_update_is_one_gang_and_look_alike_values_are_two():
    def gang(**fields):
        return read(pod("p", **fields)).membership.gang

    old, new = (
        gang(notes={"min-members": 2}, owner=("ReplicaSet", f"web-{h}"), labels={"pod-template-hash": h}) for h in "ab"
    )
    assert old == new
    by = {"notes": {"gang-by": "a,b"}}
    assert gang(labels={"a": "1-2", "b": "3"}, **by) != gang(labels={"a": "1", "b": "2-3"}, **by)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        *[({"notes": {"min-members": text}}, "whole number") for text in ("two", "0", "-1", "2.5", "", "9" * 5000)],
        ({"notes": {"min-members": 2}}, "add the label gangline.dev/gang"),
        ({"notes": {"min-member": 2}, "owner": ("Job", "j")}, "did you mean gangline.dev/min-members?"),
        ({"notes": {"required-topology": "zone"}}, "did you mean gangline.dev/topology-required?"),
        ({"labels": {"gangline.io/gang": "g"}}, "did you mean gangline.dev/gang?"),
        ({"notes": {"gang-by": "absent"}}, "does not have"),
        ({"notes": {"gang": "g"}}, "must be a label"),
        ({"labels": {KEY + "min-members": "2"}, "owner": ("Job", "j")}, "must be an annotation"),
        ({"labels": {KEY + "gang": "g"}, "notes": {"role-min-members": 1}}, "not the label gangline.dev/role"),
    ],
)
def test_marks_that_make_no_sense(fields, problem):
    assert problem in read(pod("p", **fields)).blocker.problem


def test_what_is_unsupported():
    containers = [{"resources": {"limits": {"volcano.sh/vgpu-number": "1"}}}]
    assert "fraction" in read(pod("p", containers=containers)).blocker.feature


def test_volumes_that_fit_any_node_are_supported():
    volumes = [{"name": "v", kind: {}, "ephemeral": None} for kind in ("emptyDir", "secret", "hostPath", "nfs", "csi")]
    assert read(pod("p", volumes=volumes)).blocker is None
