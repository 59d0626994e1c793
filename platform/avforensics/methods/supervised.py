"""The ceiling: GEM-TFL's phase 2 localizer, trained on true segments."""

from dataclasses import dataclass

from avforensics.methods.base import TRUTH, Schedule, Stage
from avforensics.methods.gem_tfl.enhance import Enhancement
from avforensics.methods.gem_tfl.localizer import Localizer


@dataclass(frozen=True)
class Supervised:
    enhancement: Enhancement
    schedule: Schedule
    levels: int = 4

    def stages(self) -> tuple[Stage, ...]:
        return (Localizer(self.enhancement, self.schedule, self.levels, teacher=TRUTH),)
