"""What the log says of a pass that ran long."""

from gangline.engine.api import PassBudget
from gangline.live import long_passes
from gangline.model.pods import GangId


def test_it_names_the_slowest_gangs_once_a_minute(monkeypatch):
    lines, budget, passes = [], PassBudget(lambda: 0), long_passes.LongPasses()
    monkeypatch.setattr(long_passes.log, "info", lambda event, **fields: lines.append((event, fields)))
    budget.spent_on = {GangId("ml", name, ""): seconds for name, seconds in (("quick", 0.001), ("slow", 0.4))}
    passes.record(0.1, budget)
    assert not lines
    budget.unreached = 7
    passes.record(0.4, budget)
    passes.record(0.4, budget)
    fields = {"seconds": 0.4, "searched": 2, "left_to_the_next": 7}
    fields |= {"slowest": "ml/slow:400ms,ml/quick:1ms", "namespaces": "ml:401ms"}
    assert lines == [("long pass", fields)]
