"""All that differs between the ways to train. CONTRIBUTING.md says how to add one."""

from typing import Literal

from raysgns.objectives.base import Objective
from raysgns.objectives.cbow import Cbow
from raysgns.objectives.sgns import SkipGram
from raysgns.objectives.spherical import Spherical

ObjectiveName = Literal["sgns", "cbow", "spherical"]
OBJECTIVES: dict[ObjectiveName, type[Objective]] = {"sgns": SkipGram, "cbow": Cbow, "spherical": Spherical}
