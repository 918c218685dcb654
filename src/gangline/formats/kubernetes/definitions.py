"""The definitions of our own kinds. The chart has a copy of each."""

from importlib.resources import files

from gangline.formats.kubernetes.kinds import OUR_KINDS


def definitions() -> list[str]:
    """Each as a YAML document."""
    return [files(__package__).joinpath(f"{kind.name.lower()}-crd.yaml").read_text() for kind in OUR_KINDS]
