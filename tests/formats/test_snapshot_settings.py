"""Fails when a field is added to Settings, until snapshots carry it and redaction renames what it names."""

import json
from typing import Literal, get_origin

import pytest
from msgspec.structs import fields

from gangline.formats.selectors import parse_selector
from gangline.formats.settings import parse_settings
from gangline.model.settings import Settings
from tests.support.builders import node, pod
from tests.support.replay import Replay

PRIVATE = "xcanary"
LABEL = f"{PRIVATE}.com/{PRIVATE}"
ROW = {"name": PRIVATE, "pods": [LABEL], "owner": f"labels['{LABEL}']"}

NOT_SAVED = {"batching"}  # it cannot change a plan
# Not the default, and with PRIVATE in every text that a user chooses.
UNUSUAL = {
    "scheduler_names": frozenset({PRIVATE}),
    "pool": parse_selector(f"{LABEL}={PRIVATE}"),
    "gpu_resources": (f"{PRIVATE}.com/*",),
    "gpu_model_label": LABEL,
    "gpu_models": ((f"{PRIVATE}-80gb", PRIVATE),),
    "user_keys": (LABEL,),
    "topology": (LABEL,),
    "search_budget": 77,
    "stuck_after": 1.5,
    "budget_grace": 61.0,
    "reclaim_patience": 62.0,
    "repair_timeout": 0.0,
    "hard_disruption_budgets": True,
    "pause_evictions": True,
    "max_evictions_per_minute": 3,
    "eviction_delay": 0.001,
    "cluster_grows": True,
    "order": "age",
    "reserve_after": 30.0,
    "reserve_horizon": 60.0,
    "volume_timeout": 86400.0,
    "resync_every": 7.0,
    "stall_after": 9.0,
    "workloads": parse_settings(json.dumps({"workloads": [ROW]}).encode(), Settings()).workloads,
}


@pytest.mark.parametrize("field", [f for f in fields(Settings) if f.name not in NOT_SAVED], ids=lambda f: f.name)
def test_each_setting_is_saved_and_redacted(tmp_path, field):
    assert field.name in UNUSUAL, "give the new setting a value above"
    value = UNUSUAL[field.name]
    assert value != getattr(Settings(), field.name)
    machine = node("n0", **{LABEL: PRIVATE})
    machine["status"]["allocatable"][LABEL] = "1"
    replay = Replay(tmp_path, machine, pod("p"), **{field.name: value})
    public = getattr(replay.redacted_settings, field.name)
    assert getattr(replay.settings, field.name) == value
    assert PRIVATE not in replay.redacted
    if isinstance(value, int | float) or get_origin(field.type) is Literal:
        assert public == value
    else:
        assert PRIVATE in repr(value)
        assert public, "redaction must rename it, not drop it"
