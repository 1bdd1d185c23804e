"""All that differs between the ways to train. CONTRIBUTING.md says how to add one."""

from typing import Literal

from raysgns.objectives.base import Objective
from raysgns.objectives.sgns import SkipGram
from raysgns.objectives.spherical import Spherical

ObjectiveName = Literal["sgns", "spherical"]
OBJECTIVES: dict[ObjectiveName, type[Objective]] = {"sgns": SkipGram, "spherical": Spherical}
