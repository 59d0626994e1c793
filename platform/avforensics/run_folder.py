"""Where a run keeps what, and its description. Torch is not needed to read it."""

from avforensics import formats, storage
from avforensics.errors import InputError

FORMAT = 1
DESCRIPTION = "run.json"  # written last: a folder without it is not a run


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
    uri = storage.join(folder, DESCRIPTION)
    if not storage.exists(uri):
        raise InputError(f"{folder} is not a run: it has no {DESCRIPTION}")
    with formats.opened(uri, FORMAT) as description:
        groups = [description["config"][name] for name in ("method", "visual", "audio")]
        if not all(isinstance(part, dict) for part in (*groups, description["shapes"])):
            raise ValueError("its config and shapes must be objects")
        for key in {"identity", "generated_data"} - description.keys():
            raise KeyError(key)
    return description
