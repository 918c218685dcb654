"""CEL selectors: their verdicts, and that a bad one costs only its own pod."""

import subprocess
import sys

import pytest

from gangline.engine.api import verdicts_of
from gangline.engine.plugins.devices import cel
from gangline.render.messages import message
from tests.support import devices as dra
from tests.support.builders import NOW, flatten, pod
from tests.support.planning import engine_of, read

OURS, MEMORY = "device.attributes['gpu.nvidia.com']", "device.capacity['gpu.nvidia.com'].memory"
(CARD,) = read(dra.resource_slice("n0", [dra.gpu(0, cores=132, driver={"version": "550.1.2-rc.1"})])).devices


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (f"{OURS}.cores > 100 && {OURS}.productName.matches('^H[0-9]+')", True),
        (f"{MEMORY} == quantity('81920Mi')", True),
        (f"{MEMORY}.isLessThan(quantity('80G'))", False),
        (f"{MEMORY}.sub(quantity('79Gi')).asInteger() == 1073741824", True),
        (f"{OURS}.driver.isLessThan(semver('550.1.2')) && {OURS}.driver.major() == 550", True),
        ("semver('v1.2', true) == semver('1.2.0+build')", True),
        (f"cel.bind(card, {OURS}, card.type == 'gpu' && card.productName.lowerAscii() == 'h100')", True),
        (f"{OURS}.exists(name, name == 'cores')", True),
        (f"{OURS}.absent == 1", None),
        (f"{OURS}.absent == 1 || true", True),
        (f"{OURS}.?absent.orValue(1) == 1 && !has({OURS}.absent)", True),
        ("has(device.attributes['other.com'].name) || 'other.com' in device.attributes", False),
        (f"{OURS}.cores", None),
        ("sets.contains([1, 2], [1]) && [1, 2].sum() == 3 && cidr('10.0.0.0/8').containsIP('10.1.1.1')", True),
        (f"matches({OURS}.uuid, 'U-0$') && !{OURS}.type.matches('^pu') && ''.matches('')", True),
        (f"['^L', '^H'].exists(each, {OURS}.productName.matches(each))", True),
        (f"{OURS}.type.matches('(')", None),
    ],
)
def test_a_verdict_is_kubernetes(text, verdict):
    assert verdicts_of(text, [(dra.NVIDIA, CARD)]) == [verdict]


@pytest.mark.parametrize(
    ("text", "reason", "words"),
    [
        ("device.driver ==", "Unsupported", "does not compile"),
        ("true" + " " * 11_000, "Unsupported", "longer than"),
        ("".join(f"{OURS}.all(v{depth}, " for depth in range(6)) + "true" + ")" * 6, "Unsupported", "estimated cost"),
        ("cel.bind(a, 'x' + 'x', " + "cel.bind(a, a + a, " * 40 + "a == ''" + ")" * 41, "Unsupported", ""),
        (
            f"{OURS}.absent == 1",
            "Unschedulable",
            "a selector of request gpu fails on the device gpu.nvidia.com/n0/gpu-0",
        ),
        (OURS + r".uuid.matches(r'\pL{400}')", "Unschedulable", "pattern too large"),
    ],
    ids=["broken", "long", "loops", "doubling", "error", "pattern"],
)
def test_a_bad_selector_fails_its_own_pod_and_no_other(text, reason, words):
    bad = dra.claiming(pod("bad", age=90), dra.request(where=[text]))
    plan = engine_of(dra.classes(), dra.dra_node("n0"), bad, dra.claiming(pod("good"))).schedule(NOW)
    assert ([each.pod.name for each in plan.binds], plan.waiting[0].reason.code) == (["good"], reason)
    assert words in message(plan.waiting[0].reason)


def test_a_claims_selectors_share_one_limit_on_their_cost():
    def code_with(count):
        texts = [f"{OURS}.all(a, {OURS}.all(b, {OURS}.all(c, {n} >= 0 && a == a && b == b)))" for n in range(count)]
        claims = dra.claiming(pod("p"), dra.request(where=texts))
        return [each.reason.code for each in engine_of(dra.classes(), dra.dra_node("n0"), claims).schedule(NOW).waiting]

    assert (code_with(1), code_with(12)) == ([], ["Unsupported"])


def test_an_allocated_claim_that_cannot_be_read_still_has_its_devices():
    odd = dra.claim("odd", dra.request(capacity={"requests": {"memory": "1e99999"}}))
    held = dra.allocated(odd, "n0", [dra.result("n0", "gpu-0")])
    assert not engine_of(dra.classes(), dra.dra_node("n0", 1), held, dra.claiming(pod("p"))).schedule(NOW).binds


def test_a_selector_is_evaluated_once_for_each_distinct_device(monkeypatch):
    calls, evaluate = [], cel.Program.__call__
    monkeypatch.setattr(cel.Program, "__call__", lambda *arguments: calls.append(1) or evaluate(*arguments))
    cluster = flatten(*(dra.dra_node(f"n{index}", model=["H100", "L4"][index % 2]) for index in range(10)))
    wanted = dra.claiming(pod("p"), dra.request(of="any", where=[dra.having("productName", "L4")]))
    assert engine_of(dra.device_class("any"), cluster, wanted).schedule(NOW).binds
    assert len(calls) == 2


def test_a_cluster_without_devices_does_not_import_the_interpreter():
    script = "import atexit, sys; atexit.register(lambda: print('cel_expr_python' in sys.modules, file=sys.stderr));"
    command = [sys.executable, "-c", f"{script} from gangline.cli.app import main; main()", "plan", "-f", "-"]
    done = subprocess.run(command, input='{"kind": "Node", "metadata": {"name": "n"}}', capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "False\n")
