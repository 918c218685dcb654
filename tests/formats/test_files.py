import json
from pathlib import Path

import pytest
import yaml

from gangline.formats.errors import InputError
from gangline.formats.files import ClusterFiles
from gangline.formats.settings import read_changes
from gangline.model.settings import Settings
from tests.support.builders import gang, node, pod
from tests.support.planning import read
from tests.support.storage import claim

ITEMS = [node("n0", gpu=8, city="Zürich"), *gang("g", 2, gpu=1)]
LISTED = {"apiVersion": "v1", "kind": "List", "items": ITEMS}
AS_JSON, AS_YAML = json.dumps(LISTED, indent=2, ensure_ascii=False), yaml.safe_dump_all(ITEMS, allow_unicode=True)


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "cluster").write_bytes(content if isinstance(content, bytes) else content.encode())
        return ClusterFiles([str(tmp_path / "cluster")])

    return load


@pytest.mark.parametrize("text", [AS_JSON, AS_YAML], ids=["json", "yaml"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_ends(load, text, encoding):
    assert load(text.replace("\n", "\r\n").encode(encoding)).objects == [read(item) for item in ITEMS]


@pytest.mark.parametrize(
    "text",
    [
        yaml.safe_dump(LISTED),
        yaml.safe_dump(LISTED, default_flow_style=True),
        f"# a comment\n---\n---\n{AS_YAML}---\nkind: Service\nspec: 7\n---\n",
        AS_YAML.replace("'2'", "2").replace("'8'", "8"),
        AS_YAML.replace("ports: []", "ports:").replace("taints: []", "taints: null"),
        json.dumps(ITEMS),
        "\n".join(json.dumps(item, indent=1) for item in ITEMS),
        json.dumps({"kind": "NodeList", "items": [ITEMS[0] | {"kind": None}]})
        + "\n"
        + "\n".join(map(json.dumps, ITEMS[1:])),
    ],
)
def test_other_forms_of_the_same_cluster(load, text):
    assert load(text).objects == [read(item) for item in ITEMS]


def test_yaml_scalars_stay_as_typed(load):
    (made,) = load("kind: Node\nmetadata: {name: 007, labels: {a: no, b: 1.10, c: 2026-01-01}}").objects
    assert (made.name, made.labels) == ("007", {"a": "no", "b": "1.10", "c": "2026-01-01"})


def test_a_folder_and_a_later_object_of_the_same_name(tmp_path):
    (tmp_path / "a.YAML").write_text(AS_YAML)
    (tmp_path / "b.json").write_text(json.dumps(node("n0", gpu=1)))
    (tmp_path / "notes.txt").write_text("not a manifest")
    files = ClusterFiles([str(tmp_path)])
    assert files.objects[0] == read(node("n0", gpu=1))
    assert files.warnings == [f"{tmp_path / 'b.json'}: Node n0 replaces an earlier one of that name"]


def test_what_is_not_read_is_named(load):
    job = {"apiVersion": "example.com/v1", "kind": "Job", "metadata": {"name": "j"}}
    assert load(json.dumps([job, {"kind": "Service"}])).warnings == [
        "skipped 1 Job (example.com/v1), 1 Service, which gangline does not read"
    ]


def test_priority_classes_are_resolved_for_manifests(load):
    classes = [
        {"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9},
        {"kind": "PriorityClass", "metadata": {"name": "usual"}, "value": 5, "globalDefault": True},
    ]
    made = [pod("a", priorityClassName="high"), pod("b"), pod("c", priority=0), pod("d", priorityClassName="absent")]
    files = load(json.dumps(made + classes))
    assert [item.priority for item in files.objects[:4]] == [9, 5, 0, 0]
    assert files.warnings == ["PriorityClass absent is not in the files, so its pods count as priority 0"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (
            json.dumps(pod("p", memory="512GB")),
            "Pod default/p: container main, limits, memory: '512GB' is not a quantity; write 512Gi",
        ),
        (json.dumps(node("n0", cpu="many")), "Node n0: allocatable, cpu: 'many' is not a quantity"),
        (json.dumps(pod("p", containers="main")), "Pod default/p: Expected `array`, got `str` - at `spec.containers`"),
        (json.dumps(pod("p", tolerations=[{"effect": "Never"}])), "Pod default/p: Invalid enum value 'Never'"),
        ("kind: Pod\nmetadata: {namespace: p}", "it has no `metadata.name`"),
        ("metadata: {name: p}", "object p: it has no `kind`"),
        ("kind: pod\nmetadata: {name: p}", "pod p: the kind must be spelled Pod"),
        ("kind: Pod\n  name: [p", "broken YAML at line 2 ('  name: [p')"),
        ("kind: Pod\nmetadata:\n\tname: p", "at line 3 ('\\tname: p')"),
        ("kind: Pod\napiVersion: V1", "'V1' is not an apiVersion"),
        (json.dumps(pod("p", gpu=0.5)), "0.5 is not a whole number"),
        (json.dumps(pod("p", labels={"a": 1})), "put the value in quotes"),
        ("kind: Node\nmetadata: {name: n}\nspec: {unschedulable: yes}", "write true or false"),
        ("kind: Pod.", "'Pod.' is not a kind"),
        ("\n", "it is empty"),
        ("kind: !!int Pod", "broken YAML"),
        (AS_JSON[:500], "the JSON ends too early"),
        ('{"kind": "List",\n"items": [],}', "line 2: JSON is malformed"),
        ("NAME   READY   STATUS\nweb    1/1     Running", "it is a table as `kubectl get` prints it"),
        (b"kind: Z\xfcrich", "it is not UTF-8 or UTF-16 text"),
        ("- " * 200_000, "nested more than 100 levels"),
        ('{"a":' * 200_000, "nested too deeply"),
        ("&a [*a]", "broken YAML"),
        (BOMB, "aliases expand to more than"),
    ],
    ids=range(24),
)
def test_bad_input_names_the_file_and_the_cause(load, tmp_path, content, problem):
    with pytest.raises(InputError) as caught:
        load(content)
    assert str(caught.value).startswith(f"{tmp_path / 'cluster'}: ")
    assert problem in str(caught.value)


def test_a_claim_that_replaces_one_with_no_class_keeps_its_own(load):
    files = load(json.dumps([claim("data", None), claim("data", "fast")]))
    assert files.objects == [read(claim("data", "fast"))]


def test_the_example_settings(request):
    path = request.config.rootpath / "examples" / "settings.yaml"
    settings = Settings(**read_changes(path))
    assert set(read_changes(path)) == set(Settings.__struct_fields__) - {"scheduler_names", "pool", "batching"}
    assert [row["name"] for row in json.loads(settings.workloads)] == ["DaskCluster"]
    assert settings == Settings(
        topology=("rack", "topology.kubernetes.io/zone"),
        gpu_resources=("nvidia.com/gpu", "amd.com/gpu"),
        gpu_models=(("NVIDIA-A100-SXM4-80GB", "A100"), ("NVIDIA-H100-80GB-HBM3", "H100"), ("NVIDIA-L4", "L4")),
        max_evictions_per_minute=500,
        workloads=settings.workloads,
    )


def test_endless_settings_are_refused():
    with pytest.raises(InputError, match="longer than 1 MiB, the limit for settings"):
        read_changes(Path("/dev/zero"))


@pytest.mark.parametrize(
    ("text", "problem"),
    [("topolgy: [rack]", "unknown field `topolgy`"), ("searchBudget: -1", ">= 0"), ("stuckAfter: 5", "not a duration")],
)
def test_bad_settings(tmp_path, text, problem):
    (tmp_path / "settings.yaml").write_text(text)
    with pytest.raises(InputError, match=f"settings.yaml: .*{problem}"):
        read_changes(tmp_path / "settings.yaml")
