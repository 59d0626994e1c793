"""Finding and loading a timm or Hugging Face model, quietly: safetensors only, and no remote code."""

import importlib.util
import json
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from avforensics import storage
from avforensics.errors import InputError, first_line

CONFIG, PROCESSOR = "config.json", "preprocessor_config.json"
WEIGHTS, SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
JOINT_PROCESSOR = "processor_config.json"  # where transformers 5 saves a processor's parts together
FILES = (CONFIG, PROCESSOR, JOINT_PROCESSOR, WEIGHTS, SHARD_INDEX, "model-*.safetensors")
UNUSED_WEIGHTS = ("pooler.", "masked_spec_embed", "mask_token")  # checkpoints with a head often lack these


@contextmanager
def loading(name: str, library: str) -> Iterator[None]:
    """Keeps a library quiet, and makes one line of whatever stops it from loading a model."""
    with ExitStack() as undo:
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)
        # A `kernels/` folder or `kernels.py` on the path passes for the package that transformers imports.
        if (spec := importlib.util.find_spec("kernels")) and Path(spec.origin or "").stem != "__init__":
            sys.modules["kernels"] = None  # type: ignore[assignment]
            undo.callback(sys.modules.pop, "kernels")
        try:
            importlib.import_module(library)
        except ImportError as error:
            raise InputError(
                f"{name} needs {library} ({first_line(error)}): pip install 'avforensics[pretrained]'"
            ) from error
        _hide_bars(library, undo)
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # the libraries share no error type
            raise InputError(f"cannot load {name} with {library}: {first_line(error)}") from error


def _hide_bars(library: str, undo: ExitStack) -> None:
    from huggingface_hub import constants, utils

    if constants.HF_HUB_DISABLE_PROGRESS_BARS is not None and not constants.HF_HUB_DISABLE_PROGRESS_BARS:
        return  # the user's environment asks for them
    if not utils.are_progress_bars_disabled():
        undo.callback(utils.enable_progress_bars)
        utils.disable_progress_bars()
    if library == "transformers":
        from transformers.utils import logging as bars

        if bars.is_progress_bar_enabled() and constants.HF_HUB_DISABLE_PROGRESS_BARS is None:
            undo.callback(bars.enable_progress_bar)
            bars.disable_progress_bar()


def locate(
    model: str,
    version: str,
    root: str | None,
    needed: tuple[str, ...],
    advice: str = "give a folder as root=",
) -> Path:
    """The folder with a model's weights and `needed` files. A cached model costs no request."""
    folder = Path(root) if root else _cached(model, version)
    if not root and (folder is None or _lacking(folder, needed)):
        folder = _download(model, version, advice)
    assert folder is not None
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    if lacking := _lacking(folder, needed):
        reason = "; other weight formats can run code, so they are not read" * (lacking[0] == WEIGHTS)
        raise InputError(f"{root or model} has no {lacking[0]}{reason}")
    return folder


def place_of(name: str) -> str:
    """A hub name as it is, and a folder as the absolute path that means the same on every worker."""
    return storage.absolute(name) if name.startswith(("/", ".", "~")) or Path(name).is_dir() else name


def weight_files(place: str) -> list[str]:
    """The safetensors files of a hub model or an absolute folder. Neither timm nor transformers is needed."""
    root = place if Path(place).is_absolute() else None
    advice = "run `avforensics download` with these settings when online, or train with profile=cpu"
    with loading(place, "huggingface_hub"):
        folder = locate(place, "main", root, (), advice)
        return [str(folder / name) for name in _weight_names(folder)]


def _weight_names(folder: Path) -> list[str]:
    if not (folder / WEIGHTS).exists() and (folder / SHARD_INDEX).exists():
        return sorted(set(json.loads((folder / SHARD_INDEX).read_bytes())["weight_map"].values()))
    return [WEIGHTS]


def _lacking(folder: Path, needed: tuple[str, ...]) -> list[str]:
    lacking = [name for name in (*needed, *_weight_names(folder)) if not (folder / name).is_file()]
    return [name for name in lacking if not (name == PROCESSOR and (folder / JOINT_PROCESSOR).is_file())]


def _cached(model: str, version: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    if Path(model).is_absolute() or model.startswith((".", "~")):
        raise InputError(f"model={model} is not a name on huggingface.co; give a folder as root=")
    files = (try_to_load_from_cache(model, name, revision=version) for name in (CONFIG, WEIGHTS))
    return next((Path(file).parent for file in files if isinstance(file, str)), None)


def _download(model: str, version: str, advice: str) -> Path:
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(model, revision=version, allow_patterns=list(FILES)))
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
        raise InputError(
            f"huggingface.co has no model {model} (version {version}), or it needs a login; {advice}"
        ) from error
    except OSError as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(f"{model} is not cached and cannot be downloaded ({cause}); {advice}") from error


def timm_model(folder: Path) -> Any:
    """Without its classifier. timm takes `model.safetensors` before any other file."""
    import timm

    if not (folder / WEIGHTS).is_file():
        raise ValueError(f"timm reads a single {WEIGHTS}")
    return timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()


def transformers_model(folder: Path) -> Any:
    """Without its head, in fp32 whatever the checkpoint's precision."""
    from transformers import AutoModel

    model, report = AutoModel.from_pretrained(
        folder,
        use_safetensors=True,
        trust_remote_code=False,
        local_files_only=True,
        use_kernels=False,  # by default it may download compiled kernels and run them
        attn_implementation=None,  # and so it may if the config names one
        dtype=torch.float32,
        output_loading_info=True,
    )
    # transformers fills these with random numbers, which would differ from worker to worker.
    if missing := sorted(k for k in report["missing_keys"] if not any(part in k for part in UNUSED_WEIGHTS)):
        raise ValueError(f"its weights lack {missing[0]}")
    return model.eval()


def transformers_processor(folder: Path, kind: str) -> Any:
    """The model's own preprocessing. `kind` is `AutoImageProcessor` or `AutoFeatureExtractor`."""
    import transformers

    return getattr(transformers, kind).from_pretrained(folder, trust_remote_code=False, local_files_only=True)
