"""All that differs between the ways to train. CONTRIBUTING.md says how to add one."""

from raysgns.objectives.base import Objective
from raysgns.objectives.cbow import Cbow
from raysgns.objectives.next_item import NextItem
from raysgns.objectives.sgns import SkipGram
from raysgns.objectives.spherical import Spherical
from raysgns.options.objective_defaults import ObjectiveName
from raysgns.options.settings import Settings

OBJECTIVES: dict[ObjectiveName, type[Objective]] = {
    "sgns": SkipGram,
    "cbow": Cbow,
    "spherical": Spherical,
    "next-item": NextItem,
}


def make_objective(settings: Settings) -> Objective:
    return OBJECTIVES[settings.objective](settings)
