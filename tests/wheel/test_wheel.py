import os
import shutil
import site
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_wheel_works_outside_the_checkout(tmp_path, monkeypatch):
    """Its environment borrows the dependencies from this one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ZIGGS_CACHE", str(tmp_path / "cache"))
    # The build backend's name for the compiler differs from CMake's, so ccache would find nothing.
    monkeypatch.setenv("CXX", os.environ.get("CXX", "c++"))
    # Nor would it unless the sources lie where they do from build/.
    with tempfile.TemporaryDirectory(prefix="build-wheel-", dir=ROOT) as build:
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", f"--config-settings=build-dir={build}", ROOT)
    (wheel,) = Path().glob("ziggs-*-py3-none-*.whl")
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", "--no-deps", wheel)
    (packages,) = Path("env/lib").glob("*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    assert (packages / "ziggs/py.typed").exists()
    assert "torch" not in run("ldd", packages / "ziggs/libnative.so")

    shutil.copy(ROOT / "docs/example/attend.py", ".")
    assert float(run("env/bin/python", "attend.py").split()[-1]) < 2e-3
    run("env/bin/ziggs-sched", "compile", ROOT / "patterns/bigbird.json")
    run("env/bin/ziggs-tune", ROOT / "patterns/bigbird.json", "--gpu", "a10", "--kernels")
    assert list(Path("schedules/kernels").glob("*.zkernel"))
    assert list(Path("cache").glob("*.nvrtc-13.0.zkernel"))
