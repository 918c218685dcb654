"""The chart's schema for `settings`. tests/chart has what Helm makes of it."""

import json
from pathlib import Path

from gangline.formats.settings_schema import settings_schema

VALUES_SCHEMA = Path(__file__).parents[2] / "charts" / "gangline" / "values.schema.json"


def test_the_chart_has_the_schema_of_todays_settings():
    assert json.loads(VALUES_SCHEMA.read_text())["definitions"]["settingsFile"] == settings_schema(), (
        "run `make format`"
    )
