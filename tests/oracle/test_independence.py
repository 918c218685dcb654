"""The oracle is a second opinion only while it borrows nothing from the engine."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent


def test_the_oracle_imports_only_the_model_and_no_numpy():
    modules = [f"tests.oracle.{path.stem}" for path in FOLDER.glob("[!_]*.py") if not path.stem.startswith("test_")]
    program = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], cwd=FOLDER.parents[1], text=True).split()
    assert "numpy" not in imported
    assert {name.split(".")[1] for name in imported if name.startswith("gangline.")} == {"model"}
