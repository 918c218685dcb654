import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from gangline.sandbox.binaries import find_binary
from tests.support.live import GANGLINE, eventually, gangline, isolated_environment

ROOT = Path(__file__).parents[2]


def processes_naming(folder):
    listing = subprocess.run(["ps", "-A", "-ww", "-o", "args="], capture_output=True, text=True, check=True).stdout
    return [line for line in listing.splitlines() if str(folder) in line]


@pytest.fixture
def sandbox(tmp_path):
    environment = isolated_environment(TMPDIR=str(tmp_path))
    with subprocess.Popen([*GANGLINE, "sandbox"], stdout=subprocess.PIPE, text=True, env=environment) as process:
        yield process
        process.kill()


def test_a_job_runs_in_the_sandbox_and_ctrl_c_leaves_nothing(sandbox, tmp_path):
    export, _, kubeconfig = sandbox.stdout.readline().strip().partition("=")
    assert export == "export KUBECONFIG"

    def kubectl(*arguments):
        command = [find_binary("kubectl"), f"--kubeconfig={kubeconfig}", f"--cache-dir={Path(kubeconfig).parent}/k"]
        return subprocess.run([*command, *arguments], capture_output=True, text=True, check=True).stdout

    kubectl("apply", "-f", ROOT / "examples" / "job.yaml")
    eventually(
        lambda: (
            [p["status"]["phase"] for p in json.loads(kubectl("get", "pods", "-o", "json"))["items"]] == ["Running"] * 4
        )
    )
    assert len(processes_naming(tmp_path)) == 3
    export, _, database = sandbox.stdout.readline().strip().partition("=")
    assert export == "export GANGLINE_DATABASE"
    kubectl("delete", "-f", ROOT / "examples" / "job.yaml")
    eventually(lambda: " Deleted" in gangline("history", GANGLINE_DATABASE=database).stdout)
    sandbox.send_signal(signal.SIGINT)
    assert sandbox.wait(30) == 0
    assert processes_naming(tmp_path) == []
    assert list(tmp_path.iterdir()) == []


def test_ctrl_c_while_it_starts_leaves_nothing(sandbox, tmp_path):
    eventually(lambda: len(processes_naming(tmp_path)) == 2)
    sandbox.send_signal(signal.SIGINT)
    assert sandbox.wait(30) == 130
    assert processes_naming(tmp_path) == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="only Linux ends children with their parent")
def test_even_kill_9_leaves_nothing_running(sandbox, tmp_path):
    eventually(lambda: processes_naming(tmp_path))
    sandbox.kill()
    eventually(lambda: not processes_naming(tmp_path))


def test_a_command_runs_against_the_sandbox_and_gives_its_status():
    done = gangline("sandbox", "--nodes", "2", "--", "sh", "-c", "kubectl get nodes -o name; exit 7")
    assert (done.returncode, done.stdout) == (7, "node/gpu-0\nnode/gpu-1\n")


def test_the_nodes_and_queues_of_a_file_are_scheduled_by_model():
    models = ROOT / "examples" / "models"
    nodes_of = "kubectl get pods -l gangline.dev/gang=llm -o jsonpath='{.items[*].spec.nodeName}'"
    use = "kubectl get queue pretrain -o jsonpath='{.status.summary.use}'"
    script = f"kubectl apply -f {models}/jobs.yaml >&2; until {use} | grep -q H100=24; do sleep 0.2; done; {nodes_of}"
    done = gangline("sandbox", "-f", models / "cluster.yaml", "--", "timeout", "60", "sh", "-c", script)
    assert (done.returncode, [name[:4] for name in done.stdout.split()]) == (0, ["h100"] * 3), done.stderr


def test_the_examples_of_devices_run_beside_nodes_whose_gpus_are_published():
    examples = ROOT / "examples" / "devices"
    files = " ".join(f"-f {examples}/{name}.yaml" for name in ("whole-gpu", "fraction", "nvlink"))
    running = "kubectl get pods --field-selector status.phase=Running -o name"
    script = f"kubectl apply {files} >&2; until [ $({running} | wc -l) = 6 ]; do sleep 0.2; done"
    flags = "-f", examples / "cluster.yaml", "--nodes=1", "--devices"
    done = gangline("sandbox", *flags, "--", "timeout", "60", "sh", "-c", f"{script}; kubectl get resourceslices gpu-0")
    assert (done.returncode, "gpu.nvidia.com" in done.stdout) == (0, True), done.stderr


def test_stopping_the_sandbox_stops_all_that_its_command_started(tmp_path):
    marker = tmp_path / "marker"
    marker.touch()
    command = [*GANGLINE, "sandbox", "--", "sh", "-c", f"tail -f {marker} & echo started; wait"]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=isolated_environment()
    ) as process:
        assert process.stdout.readline() == b"started\n"
        process.terminate()
    assert process.returncode == 130
    eventually(lambda: not processes_naming(marker))


def test_the_demo_runs():
    path = f"{Path(GANGLINE[0]).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", ROOT / "examples" / "demo.sh"], capture_output=True, text=True, env=isolated_environment(PATH=path)
    )
    assert done.returncode == 0, done.stderr
    assert [line.split()[1] for line in done.stdout.splitlines() if line.startswith("pretrain-2 ")] == [
        "Pending",
        "Running",
        "Running",
    ]
    assert [line.split()[1] for line in done.stdout.splitlines() if line.startswith("detector ")] == ["Running"]
    assert "Reclaimed for default/detector" in done.stdout


def test_a_sandbox_with_no_nodes_grows_for_a_job():
    job = ROOT / "examples" / "job.yaml"
    script = f"kubectl apply -f {job} && kubectl wait job --all --for=jsonpath={{.status.ready}}=4"
    done = gangline(
        "sandbox", "--nodes=0", "--max-nodes=8", "--boot-time=1s", "--", "sh", "-c", f"{script} --timeout=90s"
    )
    assert (done.returncode, "found an autoscaler" in done.stderr) == (0, True)


def test_a_sandbox_with_devices_grows_by_as_many_nodes_as_the_claims_need():
    files = " ".join(f"-f {ROOT}/examples/devices/{name}.yaml" for name in ("whole-gpu", "fraction"))
    running = "kubectl get pods --field-selector status.phase=Running -o name"
    script = (
        f"kubectl apply {files} >&2; until [ $({running} | wc -l) = 4 ]; do sleep 0.2; done; kubectl get no -o name"
    )
    flags = "--nodes=0", "--max-nodes=8", "--boot-time=1s", "--devices", "--gpus=1"
    done = gangline("sandbox", *flags, "--", "timeout", "60", "sh", "-c", script)
    assert (done.returncode, len(done.stdout.split())) == (0, 4), done.stderr  # no two of 48Gi fit a card


def test_the_most_nodes_may_not_be_fewer_than_those_at_the_start():
    done = gangline("sandbox", "--max-nodes=2")
    assert (done.returncode, done.stderr) == (2, "error: --max-nodes is 2, but must be at least --nodes, which is 4\n")
