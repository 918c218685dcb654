"""What the log says of a pass that ran long."""

from gangline.engine.api import PassBudget
from gangline.live import long_passes
from gangline.model.pods import GangId


def test_it_names_the_slowest_gangs_and_the_withheld_once_in_a_while(monkeypatch):
    lines, budget, passes = [], PassBudget(lambda: 0), long_passes.LongPasses()
    monkeypatch.setattr(long_passes.log, "info", lambda event, **fields: lines.append((event, fields)))
    budget.spent_on = {GangId("ml", name, ""): seconds for name, seconds in (("quick", 0.001), ("slow", 0.4))}
    budget.spent_by_namespace = {"ml": 0.45}
    passes.record(0.1, budget, ())
    assert not lines
    budget.unreached["ml"] = 7
    for _ in range(2):
        passes.record(0.4, budget, {GangId("web", "small", "")})
    fields = {"seconds": 0.4, "searched": 2, "left_to_the_next": 7, "left_in": "ml:7", "withheld": "web/small"}
    fields |= {"slowest": "ml/slow:400ms,ml/quick:1ms", "namespaces": "ml:450ms"}
    assert lines == [("long pass", fields)]
