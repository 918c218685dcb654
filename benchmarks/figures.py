"""How a benchmark gives its figures: as a Markdown table for people, and by name for the whole suite's report."""

import argparse
import json
from pathlib import Path

Figures = dict[str, float]


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--save", type=Path, metavar="FILE", help="add the figures to this JSON file")
    return parser


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def read(path: Path) -> Figures:
    return json.loads(path.read_text()) if path.exists() else {}


def save(path: Path | None, subject: str, **figures: float) -> None:
    """Each is named SUBJECT/KEYWORD."""
    if path:
        named = {f"{subject}/{name}": figure for name, figure in figures.items()}
        path.write_text(json.dumps(read(path) | named, indent=1) + "\n")


def forget(path: Path, part: str) -> None:
    """So that a part that fails leaves no old figure to pass for a new one."""
    kept = {name: figure for name, figure in read(path).items() if name.partition("/")[0] != part}
    path.write_text(json.dumps(kept, indent=1) + "\n")


def print_heading(*columns: str) -> None:
    print_row(*columns)
    print("|---" * len(columns) + "|", flush=True)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def duration(seconds: float) -> str:
    """To three digits."""
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{rounded(seconds / size)} {unit}"
    return f"{rounded(seconds * 1e6)} µs"


def rounded(number: float) -> str:
    return f"{number:,.{0 if number >= 100 else 1 if number >= 10 else 2}f}"


def chosen_cases(parser: argparse.ArgumentParser, known: dict, names: list[str]) -> dict:
    """The cases of these names, or all of them if none is named."""
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no such case: {', '.join(unknown)}")
    return {name: known[name] for name in names or known}
