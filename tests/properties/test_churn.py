"""On a full cluster of departments and teams, refusals that are kept from pass to pass change no plan."""

from collections import Counter
from itertools import count
from random import Random

from msgspec.structs import replace

from gangline.engine.api import Engine, Reasons
from gangline.model.pods import Pod
from gangline.model.settings import Settings
from tests.properties.seeds import for_seeds
from tests.support.builders import GPU, NOW, apart, budget, flatten, gang, node, queue
from tests.support.planning import read

_SIZES = [(1, 1), (1, 1), (1, 2), (1, 2), (1, 4), (2, 2), (2, 4), (3, 4)]  # workers, and the GPUs of each
_MODEL = "nvidia.com/gpu.product"
_AGES = [5, 100, 400, 900, 3000, 50_000]


class Busy:
    """Makes the nodes, the queues and the jobs."""

    def __init__(self, rng):
        self._rng, self._numbers = rng, count()
        self._free = {f"n{index}": 4 for index in range(rng.randint(4, 8))}
        self._teams = {f"t{index}": f"d{index % 2}" for index in range(rng.randint(3, 5))}

    def at_first(self):
        rng, fair = self._rng, 4 * len(self._free) // len(self._teams)
        quotas = {team: rng.randint(0, fair + 1) for team in self._teams}
        for index, name in enumerate(self._free):
            yield node(name, gpu=4, cpu=rng.choice([5, 64]), rack=f"r{index // 3}", **{_MODEL: "ab"[index % 2]})
        names_models = rng.choice([0, 0, 0.5, 1])

        def quota(gpus):
            return {f"{GPU}@a": gpus // 2, f"{GPU}@b": gpus - gpus // 2} if rng.random() < names_models else gpus

        for department in ("d0", "d1"):
            yield queue(department, quota(sum(quotas[team] for team, its in self._teams.items() if its == department)))
        for team, department in self._teams.items():
            yield queue(
                team, quota(quotas[team]), parent=department, **({"minRuntime": "5m"} if rng.random() < 0.1 else {})
            )
        for _ in range(40):
            yield from self.job(rng.choice(_AGES), is_running=True)
        for _ in range(10):
            yield from self.job(rng.choice(_AGES[:-1]))

    def job(self, age, is_running=False):
        rng, name = self._rng, f"j{next(self._numbers)}"
        workers, gpus = rng.choice(_SIZES)
        shared = {"queue": rng.choice(list(self._teams)), "priority": rng.choice([0, 0, 1]), "age": age}
        own, has_launcher = {}, workers > 1 and not is_running and rng.random() < 0.4
        minimum = workers + has_launcher - (workers > 1 and not has_launcher and rng.random() < 0.2)
        if is_running:
            own["on"] = [each for each, free in self._free.items() if free >= gpus][:workers]
            if len(own["on"]) < workers:
                return []
            self._free.update({each: self._free[each] - gpus for each in own["on"]})
        else:
            own |= {"nodeSelector": {_MODEL: rng.choice("ab")}} if rng.random() < 0.4 else {}
            own |= {"affinity": apart(job=name)} if workers > 1 and not has_launcher and rng.random() < 0.3 else {}
            shared |= {"notes": {"topology-required": "rack"}} if workers > 1 and rng.random() < 0.3 else {}
        members = gang(name, workers, minimum, part=f"{name}-worker", gpu=gpus, cpu=gpus, **shared, **own)
        launcher = gang(name, 1, minimum, part=f"{name}-launcher", cpu=2, **shared) if has_launcher else []
        return flatten(members, launcher, [budget(name, 0, job=name)] if rng.random() < 0.1 else [])


@for_seeds(cost=16, keeps=0.4, evicts=0.4)
def test_a_long_lived_engine_plans_as_a_new_reference_while_jobs_come_and_go(seed):
    rng, now, did = Random(seed), NOW, Counter()
    busy, settings = (
        Busy(rng),
        Settings(reclaim_patience=rng.choice([0, 0, 1000]), reserve_after=rng.choice([600, 9000])),
    )
    engine = Engine(settings, map(read, busy.at_first()))
    for _ in range(20):
        plan = engine.schedule(now, reasons=Reasons.CHANGED)
        expected = Engine(replace(settings, batching=False), engine.objects()).schedule(now, reasons=Reasons.NONE)
        assert (plan.actions, plan.parked) == (expected.actions, expected.parked)
        did.update(keeps=plan.effort.refusals_kept, evicts=len(plan.evictions))
        engine.assume(plan, now, grace=30)
        now += rng.choice([0, 1, 1, 40, 300])
        running = sorted({pod.membership.gang for pod in engine.pods.values() if pod.node})
        ended = rng.choice(running) if running and rng.random() < 0.3 else None
        for pod in list(engine.pods.values()):
            if pod.membership.gang == ended or (pod.deleted is not None and pod.deleted <= now):
                engine.remove(Pod, pod.key)
        for manifest in busy.job(NOW - now) if rng.random() < 0.5 else ():
            engine.put(read(manifest))
    return did
