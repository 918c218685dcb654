import contextlib
import gzip
import io
import json
import os
import subprocess
import sys
import zipfile

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gangline.formats.errors import InputError
from gangline.formats.sources import limits, read_items
from tests.support.builders import node, pod

NODE, POD = node("n0"), pod("p")
BOTH = [("Node", "v1", "n0"), ("Pod", "v1", "default/p")]
LISTED = {"apiVersion": "v1", "items": [NODE, POD], "kind": "List"}
AS_JSON, AS_YAML = json.dumps(LISTED, indent=4).encode(), yaml.safe_dump(LISTED).encode()


def headings(*paths):
    return [item[1:4] for item in read_items([str(path) for path in paths], print)]


def typed_list(kind, *items, api_version="v1"):
    bare = [{key: value for key, value in item.items() if key not in ("kind", "apiVersion")} for item in items]
    return {"kind": f"{kind}List", "apiVersion": api_version, "items": bare or None}


def zipped(method=zipfile.ZIP_DEFLATED, **members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(f"{name}.json", content)
    return packed.getvalue()


@pytest.fixture
def file(tmp_path):
    def write(content, name="cluster"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def problem_of(path):
    with pytest.raises(InputError) as caught:
        headings(path)
    assert str(caught.value).startswith(f"{path}: ")
    return str(caught.value)


@pytest.mark.parametrize("between", ["", " ", "\n", "\r\n\r\n", "\n---\n"])
def test_json_values_one_after_another(file, between):
    assert headings(file(between.join(map(json.dumps, [NODE, POD])))) == BOTH


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [AS_JSON, AS_YAML], ids=["json", "yaml"])
def test_gzip_in_a_file_and_on_standard_input(file, monkeypatch, text, encoding):
    packed = gzip.compress(text.decode().encode(encoding))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(packed)))
    assert headings(file(packed), "-") == BOTH * 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_characters_that_straddle_two_chunks(file, encoding):
    made = node("n0", note="\N{ROCKET}a" * 600_000)
    (item,) = read_items([str(file(json.dumps(made, ensure_ascii=False).encode(encoding)))], print)
    assert json.loads(bytes(item.raw)) == made


def logs(content):
    mark = b"logs for container main of pod default/p ====\n"
    return b"==== START " + mark + content + b"==== END " + mark


@pytest.mark.parametrize(
    "printed",
    [lambda value: json.dumps(value, indent=4) + "\n", lambda value: "---\n" + yaml.safe_dump(value)],
    ids=["json", "yaml"],
)
def test_cluster_info_dump(file, printed):
    lists = typed_list("Node", NODE), typed_list("Event"), typed_list("Pod", POD)
    noise = logs(b'{"kind": "Node"}\n\xff\x00 an unfinished line') + logs(b"") + logs(b"==== END logs for x ====\n")
    last = printed(typed_list("Deployment", POD, api_version="apps/v1")).encode()
    dump = "".join(map(printed, lists)).encode() + noise + last + noise
    assert headings(file(dump)) == [*BOTH, ("Deployment", "apps/v1", "default/p")]


def test_lines_are_counted_through_logs(file):
    assert "line 6: " in problem_of(file(json.dumps(NODE).encode() + b"\n" + logs(b"a\nb\n") + b"{,}"))


def test_a_plain_list_lends_no_api_version(file):
    assert headings(file("apiVersion: v1\nkind: List\nitems: [{kind: Job}]")) == [("Job", "", "")]


def test_helm_output_with_kinds_that_only_look_like_lists(file):
    text = "---\n# Source: a.yaml\n---\nkind: AllowList\nmetadata: {name: a}\n---\n"
    text += "kind: Menu\nmetadata: {name: m}\nitems: 7\n---\n"
    assert headings(file(text)) == [("AllowList", "", "a"), ("Menu", "", "m")]


def test_a_snapshot_comes_before_its_items(file):
    heading = {"apiVersion": "gangline.dev/v1", "kind": "Snapshot", "settings": {"topology": ["rack"]}}
    first, *rest = read_items([str(file(json.dumps(heading | {"items": [NODE, typed_list("Pod", POD)]})))], print)
    assert (first.kind, json.loads(bytes(first.raw))) == ("Snapshot", heading)
    assert [item[1:4] for item in rest] == BOTH


def test_nested_folders(file, tmp_path):
    file(gzip.compress(json.dumps(NODE).encode()), "a/nodes.JSON.GZ")
    file(json.dumps(POD), "b/c/pods.jsonl")
    for name in ("b/c/p/logs.txt", ".git/x.json", "b/.x.yaml"):
        file("not a manifest", name)
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    (tmp_path / "b" / "self").symlink_to("self")
    os.mkfifo(tmp_path / "pipe.json")
    assert headings(tmp_path) == BOTH


def test_a_mounted_config_map(file, tmp_path):
    file(AS_YAML, "..2026_06_01/cluster.yaml")
    (tmp_path / "..data").symlink_to("..2026_06_01")
    (tmp_path / "cluster.yaml").symlink_to("..data/cluster.yaml")
    assert headings(tmp_path) == BOTH


def test_paths_with_nothing_to_read(tmp_path):
    assert "the folder holds no .json" in problem_of(tmp_path)
    assert "No such file" in problem_of(tmp_path / "absent")


BAD = {
    "cut gzip": (gzip.compress(AS_JSON)[:-4], "the gzip archive is cut off"),
    "cut zip": (zipped(snapshot=AS_JSON)[:-30], "the zip archive is cut off"),
    "cut YAML": (AS_YAML[:300], "cut off"),
    "cut quote": (b'kind: "Po', "cut off"),
    "cut UTF-16": (AS_JSON.decode().encode("utf-16")[:301], "cut off"),
    "cut second value": (AS_JSON + AS_JSON[:99], "cut off"),
    "cut logs": (AS_JSON + b"\n" + logs(b"text\n")[:-20], "cut off in the middle of a pod's logs"),
    "joined YAML": (AS_YAML * 2, "`apiVersion` is given twice; put `---` between documents"),
    "misspelled list": (AS_YAML.replace(b"List", b"list"), "its kind must be List, not 'list'"),
    "wide table": (b"NAMESPACE   NAME   READY\nml   a   1/1\n", "it is a table"),
    "described": (b"Name:         n0\nRoles:        <none>\n", "kubectl describe"),
    "names": (b"pod/a\npod/b\n", "it holds no Kubernetes objects"),
    "other zip": (zipped(nodes=AS_JSON), "has no snapshot.json"),
    "bzip2 zip": (zipped(zipfile.ZIP_BZIP2, snapshot=AS_JSON), "a method other than deflate"),
    "crowded zip": (zipped(**{f"m{n}": "" for n in range(1001)}), "more than 1,000 members"),
    "lists in lists": ('{"kind": "List", "items": [' * 20 + "]}" * 20, "lists are nested more than 8 levels"),
    "deep value": ('{"kind": "Pod", "spec": ' + "[" * 200_000, "nested too deeply"),
    "number for a name": ('{"kind": "Node", "metadata": {"name": 7}}', "put the value in quotes"),
}


@pytest.mark.parametrize(("content", "problem"), BAD.values(), ids=BAD)
def test_bad_files(file, content, problem):
    assert problem in problem_of(file(content))


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: zipped(snapshot=data)], ids=["gzip", "zip"])
def test_a_bomb_is_not_unpacked(file, pack):
    assert "unpacks to more than 300 times its size" in problem_of(file(pack(b'{"a": "' + b"x" * 65 * 2**20)))


@pytest.mark.parametrize(
    ("limit", "content", "problem"),
    [
        ("MAX_FILE_BYTES", AS_JSON, "the limit for a file"),
        ("MAX_PACKED_BYTES", gzip.compress(AS_JSON), "the limit for an archive"),
        ("MAX_YAML_BYTES", AS_YAML, "the limit for YAML"),
        ("MAX_YAML_VALUES", AS_YAML, "its YAML has more than 20 values"),
        ("MAX_OBJECT_BYTES", AS_JSON, "Node n0 is longer than"),
        ("MAX_OBJECTS", "[" + "{}," * 30 + "{}]", "it holds more than"),
        ("MAX_OBJECTS", '{"kind": "List"}' * 30, "it holds more than"),
    ],
    ids=range(7),
)
def test_limits(file, monkeypatch, limit, content, problem):
    monkeypatch.setattr(limits, limit, 20)
    assert problem in problem_of(file(content))


def test_json_that_never_ends(monkeypatch):
    class Endless(io.RawIOBase):
        def read(self, size):
            return b'{"kind": "Pod"}\n' * (size // 16)

    monkeypatch.setattr(limits, "MAX_STREAM_BYTES", 8 * limits.MIB)
    monkeypatch.setattr(sys, "stdin", type("Input", (), {"buffer": Endless()}))
    with pytest.raises(InputError, match="standard input: it does not end within 8 MiB"):
        headings("-")


def test_an_endless_device_is_exit_2():
    ended = subprocess.run(
        [sys.executable, "-m", "gangline", "plan", "-f", "/dev/zero"], capture_output=True, text=True
    )
    assert (ended.returncode, ended.stdout) == (2, "")
    assert "/dev/zero: it is not JSON" in ended.stderr


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from([AS_JSON, AS_YAML, gzip.compress(AS_JSON, mtime=0), zipped(snapshot=AS_JSON)]),
    st.integers(0, 3000),
    st.integers(0, 8),
    st.binary(max_size=4),
)
def test_damage_is_never_a_crash(tmp_path_factory, content, place, lost, added):
    path, place = tmp_path_factory.getbasetemp() / "damaged", place % len(content)
    path.write_bytes(content[:place] + added + content[place + lost :])
    with contextlib.suppress(InputError):
        headings(path)


@pytest.mark.parametrize("most", [20, limits.MAX_OBJECTS])
def test_a_faulty_object_has_the_same_number_in_a_list_of_any_size(file, monkeypatch, most):
    monkeypatch.setattr(limits, "MAX_OBJECTS", most)
    listed = {"kind": "List", "items": [NODE, {"kind": "Pod", "metadata": {"name": 5}}]}
    assert "object number 2: Expected `str`, got `int` - at `metadata.name`" in problem_of(file(json.dumps(listed)))
