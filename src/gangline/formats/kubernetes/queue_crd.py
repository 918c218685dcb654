"""The definition of the Queue kind."""

from importlib.resources import files


def queue_crd() -> str:
    return files(__package__).joinpath("queue-crd.yaml").read_text()
