"""Times several of Ziggs's schedules for one case against each other."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from accuracy import Reference
from cases import Case
from plan import Plan, empty_tensors, sizes_of
from timing import in_turns


class Rivals:
    """Making it compiles the kernels, but launches nothing."""

    def __init__(self, build: Path, case: Case, mask: Path, schedules: Mapping[str, Path]) -> None:
        self.case, self.mask = case, mask
        self.tensors = empty_tensors(case)
        self.plans = {
            name: Plan(build, path, "attention", sizes_of(case), self.tensors) for name, path in schedules.items()
        }

    def microseconds(self, rounds: int) -> dict[str, float]:
        """Each is checked against float64 first."""
        inputs = [x.normal_() for x in self.tensors[:-1]]
        reference = Reference(self.case, torch.from_numpy(np.load(self.mask)).cuda(), inputs, None)
        for name, plan in self.plans.items():
            if reference.share_of_allowed([plan.fresh_result()]) > 1:
                raise SystemExit(f"{name} does not match float64 on {self.case.name}")
        return in_turns(self.plans, rounds)
