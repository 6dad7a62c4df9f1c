"""Installed outside the checkout, with no extras. These download packages, so only CI runs them."""

import os
import subprocess
import sys

import pytest
from support.project import ROOT, need


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_and_run_work_from_an_install(project, tmp_path, source):
    need(os.environ.get("EVALRUN_TEST_ALL"), "EVALRUN_TEST_ALL=1")
    env = {name: value for name, value in project.env.items() if not name.endswith("_API_KEY")}

    def shell(*command):
        done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    shell(sys.executable, "-m", "venv", "env")
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        shell("env/bin/pip", "wheel", "--no-deps", "-w", "dist", ROOT)
        package = next(tmp_path.glob("dist/*.whl"))
    shell("env/bin/pip", "install", package)
    print(size := sum(path.lstat().st_size for path in (tmp_path / "env").rglob("*")) / 1e6)
    assert size < 150
    shell("env/bin/evalrun", "init")
    shell("env/bin/evalrun", "run", "--html", "report.html")
    assert "<h1>PASSED" in project.read("report.html")
