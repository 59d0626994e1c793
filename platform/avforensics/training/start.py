"""The weights that a stage starts from: pretrained models, and with `init=` another run's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from avforensics import run_folder
from avforensics.errors import InputError
from avforensics.features import pretrained_models
from avforensics.keys import content_digest
from avforensics.methods.base import Model, Stage
from avforensics.training import weights


@dataclass(frozen=True)
class Start:
    """The digests are part of a stage's key. The places are not, so that moving a run retrains nothing."""

    pretrained: dict[str, str]  # digests, by the stage's name for each model
    init: str | None  # the digest of the other run's weights
    places: dict[str, str] = field(compare=False)  # of the pretrained models: hub names or absolute folders
    init_file: str | None = field(compare=False)

    def describe(self) -> dict[str, Any]:
        return {"pretrained": self.pretrained, "init": self.init}

    def adopt(self, model: Model) -> None:
        states = {}
        for name, place in self.places.items():
            files = pretrained_models.weight_files(place)
            _require_same(place, files, self.pretrained[name])
            states[name] = {key: tensor for file in files for key, tensor in weights.load(file).items()}
        if states:
            model.adopt(states)

    def initialise(self, model: Model) -> None:
        if self.init_file and self.init:
            _require_same(self.init_file, [self.init_file], self.init)
            weights.load_into(model, self.init_file, "the settings of this training, so init= cannot use it")


def plan(stages: Sequence[Stage], init: str | None) -> list[Start]:
    """One a stage. Fetches the pretrained models, and raises if one or the other run cannot be had."""
    # A stage that takes no steps, such as a PCA, is fitted anew: the stages before it have changed.
    trained = [stage.name for stage in stages if stage.training()]
    offered = list(run_folder.describe(init)["shapes"]) if init else []
    if init and not set(trained) & set(offered):
        raise InputError(
            f"init: {init} has the stages {', '.join(offered)}, and this method trains {', '.join(trained)}"
        )
    starts = []
    for stage in stages:
        places = {name: pretrained_models.place_of(name) for name in stage.pretrained()}
        digests = {name: content_digest(pretrained_models.weight_files(at)) for name, at in places.items()}
        is_offered = stage.name in offered and stage.name in trained
        file = run_folder.weights_file(init, stage.name) if init and is_offered else None
        starts.append(Start(digests, content_digest([file]) if file else None, places, file))
    return starts


def _require_same(name: str, files: Sequence[str], expected: str) -> None:
    if content_digest(files) != expected:
        raise InputError(f"this worker's {name} differs from the one that the training was planned with")
