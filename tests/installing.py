"""`make test-install`: a wheel and a git install each run the demo outside the checkout. Each takes minutes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")


@pytest.mark.parametrize(("way", "example"), [("wheel", ["--rows=20000", "--yarn"]), ("git", ["--mnist"])])
def test_an_installed_hourscore_runs_the_demo(tmp_path, way, example):
    source = f"git+{ROOT.as_uri()}"
    if way == "wheel":
        subprocess.run([UV, "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
        source = next(tmp_path.glob("*.whl")).as_uri()
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, "venv"], cwd=tmp_path, check=True)
    install = [UV, "pip", "install", "--quiet", "--compile-bytecode", "--python", "venv/bin/python"]
    subprocess.run([*install, f"hourscore[demo] @ {source}"], cwd=tmp_path, check=True)
    records = json.loads(
        subprocess.check_output(["venv/bin/hourscore", "demo", "demo", *example, "--json"], cwd=tmp_path)
    )
    assert [(record["status"], record["model_version"]) for record in records] == [("published", 1), ("published", 2)]
