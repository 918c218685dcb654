import os

from hypothesis import HealthCheck, settings

# Seeded and quick by default. PROPERTY_EXAMPLES=20000 hunts for longer, on fresh seeds.
_examples = int(os.environ.get("PROPERTY_EXAMPLES", "0"))
settings.register_profile(
    "gangline",
    max_examples=_examples or 250,
    derandomize=not _examples,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
    phases=["generate"],  # a seed does not shrink; the failure prints it
)
settings.load_profile("gangline")
