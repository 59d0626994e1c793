"""Single files from the Hugging Face hub, through its cache."""

from pathlib import Path

from avforensics.errors import InputError, first_line

TIMEOUT_S = 3


def hub_file(repository: str, name: str, may_download: bool = True) -> Path:
    """A cached file costs no request. Raises `InputError`, within seconds if there is no network."""
    import huggingface_hub as hub

    try:
        if isinstance(path := hub.try_to_load_from_cache(repository, name), str):
            return Path(path)
        if not may_download:
            raise ValueError("these settings never download")
        # A download retries for a long time where there is no network. This asks once.
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, name), timeout=TIMEOUT_S)
        return Path(hub.hf_hub_download(repository, name))
    except Exception as error:  # the hub and its HTTP library share no error type
        raise InputError(
            f"{repository} is not cached and cannot be downloaded ({first_line(error)})"
        ) from error
