import pytest

from avforensics import storage
from avforensics.timeline import to_frames


@pytest.fixture(params=["local", "memory"])
def folder(request, tmp_path):
    return str(tmp_path / "a b") if request.param == "local" else f"memory://{tmp_path.name}"


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(folder):
    storage.write_bytes(uri := storage.join(folder, "é", "file.gz"), b"old")
    with pytest.raises(OSError, match="disk full"), storage.open_output(uri) as file:
        file.write(b"half")
        raise OSError("disk full")
    assert storage.read_bytes(uri) == b"old"
    assert storage.list_files(folder) == ["é/file.gz"]


def test_seconds_round_to_the_nearest_frame():
    assert to_frames(1.16) == 29
    assert to_frames([i / 25 for i in range(90_000)]).tolist() == list(range(90_000))
