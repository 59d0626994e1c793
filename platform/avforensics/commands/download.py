"""`avforensics download`."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

from avforensics.config import Config, build
from avforensics.console import counted, say
from avforensics.errors import InputError
from avforensics.faces import models as face_models
from avforensics.features import pretrained_models
from avforensics.features.framed import framed
from avforensics.features.imported import Imported
from avforensics.features.pretrained import Pretrained
from avforensics.methods.base import STREAMS
from avforensics.settings import may_download

Fetch = Callable[[], object]


def run(args: argparse.Namespace) -> None:
    from huggingface_hub.constants import HF_HUB_CACHE

    wanted, n_ready, n_lacking = dict(_models(args.config)), 0, 0
    for name, fetch in wanted.items():
        try:
            fetch()
            n_ready += 1
            say(f"Ready: {name}", stderr=False)
        except InputError as error:
            is_optional = name == face_models.HUB
            n_lacking += not is_optional
            instead = ". The built-in landmark network will align faces instead." * is_optional
            say(f"Not fetched: {error}{instead}", stderr=False)
    if n_lacking:
        raise InputError(f"{counted(n_lacking, 'model')} that these settings need could not be fetched")
    if n_ready:
        say(f"For an offline machine, copy {HF_HUB_CACHE} there.", stderr=False)
    elif not wanted:
        say("These settings need no download.", stderr=False)


def _models(config: Config) -> Iterator[tuple[str, Fetch]]:
    """Each model's name, and what fetches it unless it is there. No data set is read."""
    extractors = {stream: build(config[stream], stream) for stream in STREAMS}
    visual = framed(extractors["visual"], config["faces"], config["face_model"])
    is_aligned = not isinstance(visual, Imported) and visual.view().faces == "align"
    if is_aligned and may_download(config) and not face_models.named(config["face_model"]):
        yield face_models.HUB, face_models.fetch_yunet
    for extractor in extractors.values():
        if isinstance(extractor, Pretrained):
            version = f" ({extractor.version})" * (extractor.version != "main")
            yield (extractor.root or extractor.model) + version, partial(_locate, extractor)
    for stage in build(config["method"], "method").stages():
        for place in map(pretrained_models.place_of, stage.pretrained()):
            yield f"{place} (for training)", partial(pretrained_models.weight_files, place)


def _locate(extractor: Pretrained) -> None:
    with pretrained_models.loading(extractor.root or extractor.model, "huggingface_hub"):
        pretrained_models.locate(extractor.model, extractor.version, extractor.root, extractor.needed)
