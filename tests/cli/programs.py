"""Runs the programs as a user does, in the current directory."""

import json
import os
import struct
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("ZIGGS_BIN", ROOT / "build/bin")).resolve()
SCHED = BIN / "ziggs-sched"
QUICK = ("--order", "greedy", "--block", "16")

Result = subprocess.CompletedProcess[str]


def run(*command: str | Path, status: int = 0, **options: Any) -> Result:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120, **options)
    assert result.returncode == status, result.stderr
    return result


def sched(*arguments: str | Path, status: int = 0, **options: Any) -> Result:
    return run(SCHED, *arguments, status=status, **options)


def lines(result: Result) -> list[dict[str, Any]]:
    return [json.loads(line) for line in result.stdout.splitlines()]


def by_name(result: Result) -> dict[str, dict[str, Any]]:
    records = lines(result)
    assert len(records) == len({record["name"] for record in records})
    return {record["name"]: record for record in records}


def compile_quickly(*arguments: str | Path, status: int = 0) -> dict[str, dict[str, Any]]:
    return by_name(sched("compile", *QUICK, "--json", *arguments, status=status))


def statuses(*arguments: str | Path, status: int = 0) -> dict[str, str]:
    return {name: record["status"] for name, record in compile_quickly(*arguments, status=status).items()}


def save_mask(path: str | Path, seed: int = 0, shape: tuple[int, ...] = (24, 24)) -> np.ndarray:
    mask = np.random.default_rng(seed).random(shape) < 0.2
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        np.save(file, mask)
    return mask


def save_tree(count: int = 5, shape: tuple[int, ...] = (24, 24)) -> list[str]:
    """Fills masks/, and returns the patterns' names in order."""
    names = sorted(f"deep/m{index}" if index % 2 else f"m{index}" for index in range(count))
    for seed, name in enumerate(names):
        save_mask(f"masks/{name}.npy", seed, shape)
    return names


def safetensors(**tensors: tuple[str, np.ndarray]) -> bytes:
    entries: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    data = b""
    for name, (dtype, array) in tensors.items():
        entries[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [len(data), len(data) + array.nbytes]}
        data += array.tobytes()
    header = json.dumps(entries).encode()
    return struct.pack("<Q", len(header)) + header + data


def exported(schedule: str | Path) -> np.ndarray:
    sched("export", schedule, "-o", "back.npy")
    return np.load("back.npy")


def snapshot(directory: str) -> dict[str, bytes]:
    """Every file, hidden ones too."""
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()
    }
