"""Where a run keeps what, and its description. Torch is not needed to read it."""

import os
import re
import sys
from pathlib import Path

from avforensics import formats, storage
from avforensics.errors import InputError

FORMAT = 2
DESCRIPTION = "run.json"  # written last: a folder without it is not a run
FIELDS = {"identity": str, "generated_data": bool, "config": dict, "shapes": dict}
MEMBERS = {"method": "stages", "visual": "frame_bytes", "audio": "frame_bytes"}  # what each group's class has
OWN_CLASS = r"avforensics\.(features|methods)(\.[a-z]\w*){1,2}\.[A-Z]\w*"


def weights_file(folder: str, stage_name: str) -> str:
    return storage.join(folder, "weights", f"{stage_name}.safetensors")


def extractor_run(folder: str, stream: str) -> str:
    """Where a run keeps a copy of another one, if that makes a stream's features."""
    return storage.join(folder, "extractors", stream)


def copy_model(source: str, target: str) -> None:
    for name in [
        *(f"weights/{file}" for file in storage.list_files(storage.join(source, "weights"))),
        DESCRIPTION,
    ]:
        storage.write_bytes(storage.join(target, name), storage.read_bytes(storage.join(source, name)))


def describe(folder: str) -> dict:
    """Raises if it is damaged, or names code that the user has not turned on."""
    uri = storage.join(folder, DESCRIPTION)
    if not storage.exists(uri):
        raise InputError(f"{folder} is not a run: it has no {DESCRIPTION}")
    with formats.opened(uri, FORMAT) as description:
        for key, kind in FIELDS.items():
            if not isinstance(description[key], kind):
                raise ValueError(f"its {key} is not {'an object' if kind is dict else f'a {kind.__name__}'}")
        for group, member in MEMBERS.items():
            if not isinstance(node := description["config"][group], dict):
                raise ValueError(f"its config's {group} is not an object")
            if not isinstance(target := node["_target_"], str):
                raise ValueError(f"its {group}._target_ is not a name")
            if not _is_allowed(target, member):
                raise InputError(
                    f"{uri}: {group}._target_ must name a dataclass of avforensics or of an extension that "
                    f"is turned on, not {target!r}. If you trust it, set AVFORENSICS_CONFIGS to its configs"
                )
        if description["format"] == 1:
            _migrate(description["config"])
    return description


def _migrate(config: dict) -> None:
    """From format 1, in which `fused` was another network."""
    if (method := config["method"])["_target_"] == "avforensics.methods.fused.Fused":
        config["method"] = {
            "_target_": "avforensics.methods.fused.format1.FusedFormat1",
            "width": method["width"],
            "levels": method["levels"],
            "edited_share": method["edits"]["share"],
        }


def _is_allowed(target: str, member: str) -> bool:
    """Whether the class is ours, is in the user's configs, or is an extension that they have imported."""
    if re.fullmatch(OWN_CLASS, target):
        return True
    module, _, name = target.rpartition(".")
    loaded = vars(sys.modules.get(module, object)).get(name)
    if isinstance(loaded, type) and hasattr(loaded, member):
        return True
    folder = os.environ.get("AVFORENSICS_CONFIGS")
    naming = re.compile(rf"""_target_:\s*['"]?{re.escape(target)}(?![\w.])""")
    files = Path(folder).rglob("*.yaml") if folder else ()
    return any(naming.search(file.read_text("utf-8")) for file in files)
