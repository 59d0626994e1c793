"""Discarding cached results that a full disk or a power failure has cut short, so as to make them again."""

import json
import struct

import pyarrow as pa
import pyarrow.parquet as pq

from avforensics import storage
from avforensics.console import say
from avforensics.training.trial import Trial


def discard_damaged(trial: Trial) -> None:
    """What was built on a damaged stage goes too: on a GPU, training it again gives other weights."""
    folders = [node.folder for node in trial.nodes] + [trial.folder]
    for i, folder in enumerate(folders):
        names = storage.list_files(folder, recursive=folder == trial.folder)
        if damaged := [uri for name in names if not _is_whole(uri := storage.join(folder, name))]:
            say(f"{damaged[0]} is damaged, and is made again")
            for stale in folders[i:]:
                storage.remove(stale)
            return


def _is_whole(uri: str) -> bool:
    suffix = uri.partition("?")[0].rpartition(".")[2]
    try:
        with storage.open_input(uri) as file:
            if suffix == "json":
                json.loads(file.read())
            elif suffix == "parquet":
                pq.read_metadata(file)
            elif suffix == "safetensors":  # a header's length, the header, and the tensors
                (n_header,) = struct.unpack("<Q", file.read(8))
                tensors = json.loads(file.read(min(n_header, file.size()))).values()
                n_data = max((tensor["data_offsets"][1] for tensor in tensors), default=0)
                return file.size() == 8 + n_header + n_data
    except FileNotFoundError:  # a checkpoint or scratch file of a training that is under way
        pass
    except (ValueError, struct.error, pa.ArrowInvalid):
        return False
    return True
