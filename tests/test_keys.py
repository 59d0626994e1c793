"""A cached result is named after all the code that made it, and after no other."""

import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest

import avforensics
import avforensics_kernels
from avforensics import sources
from avforensics.features.catalog import Catalog
from avforensics.training.loop import Worker
from avforensics.training.trial import Trial

PACKAGE, KERNELS = Path(avforensics.__file__).parent, Path(avforensics_kernels.__file__).parent


@pytest.fixture
def folders(monkeypatch):
    """`folders(lab, file)`: where features, stages and scores would lie if that file were edited."""

    def plan(lab, edited=None):
        data, settings, usual = lab.data(), lab.settings, sources.file_key
        with monkeypatch.context() as patch:
            patch.setattr(sources, "file_key", lambda file: usual(file) + "!" * (file == edited))
            sources.code_key.cache_clear()
            catalog = Catalog(settings.options.cache, settings.extractors)
            stores = {name: catalog.store(name) for name in data.clips.sources}
            trial = Trial.plan("", settings, replace(data, clips=replace(data.clips, sources=stores)))
            found = [catalog.store("audio").uri, trial.nodes[-1].folder, trial.folder]
        sources.code_key.cache_clear()
        return found

    return plan


def files_that_run(work):
    names = set()
    sys.setprofile(note := lambda frame, *_: names.add(frame.f_code.co_filename))
    threading.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    ours = [Path(name) for name in names if name.startswith((f"{PACKAGE}/", f"{KERNELS}/"))]
    inert = [PACKAGE / name for name in sources.INERT]
    return [file for file in ours if not any(map(file.with_suffix("").is_relative_to, inert))]


@pytest.mark.parametrize("method", ["fused", "gem_tfl", "sync_anomaly"])
def test_editing_any_module_that_ran_gives_a_new_result(make_lab, folders, tmp_path, method):
    epochs = ["profile.sync_anomaly.sync.epochs=1", "profile.sync_anomaly.forecast.epochs=1"]
    lab = make_lab(f"method={method}", "subset=12", *epochs)
    before, trial = folders(lab), Trial.plan("", lab.settings.vary({"cache": str(tmp_path)}), lab.data())
    data = lab.data()
    files = files_that_run(lambda: (trial.complete(data, Worker()), trial.calibration(data)))
    assert len(files) > 20
    assert [file for file in files if folders(lab, file)[-1] == before[-1]] == []

    catalog = Catalog(str(tmp_path), lab.settings.extractors)
    jobs = catalog.jobs(catalog.stamp(lab.data().manifest[:1])).to_dicts()
    files = files_that_run(lambda: catalog.add(jobs))
    assert [file for file in files if folders(lab, file)[:2] == before[:2]] == []


@pytest.mark.parametrize(
    ("file", "changed"),
    [
        (PACKAGE / "features/log_mel.py", [True, True, True]),
        (KERNELS / "fused/ips.py", [False, True, True]),
        (PACKAGE / "training/loop.py", [False, True, True]),
        (PACKAGE / "metrics/localization.py", [False, False, True]),
        (PACKAGE / "report/tables.py", [False, False, False]),
        (PACKAGE / "studies/results.py", [False, False, False]),
        (PACKAGE / "cli.py", [False, False, False]),
    ],
)
def test_only_what_uses_a_module_is_made_again(make_lab, folders, file, changed):
    lab = make_lab("method=gem_tfl", "subset=12")
    assert file.is_file()
    found = [a != b for a, b in zip(folders(lab), folders(lab, file), strict=True)]
    assert found == changed


def test_an_extensions_own_imports_count_and_its_comments_do_not(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_method.py").write_text("import torch\ndef f():\n    from my_helper import x")

    def key(helper):
        (tmp_path / "my_helper.py").write_text(helper)
        for remembered in (sources.code_key, sources.file_key, sources._parse):
            remembered.cache_clear()
        return sources.code_key("my_method")

    assert key("x = 1") == key('"""Words."""\n\nx = (1)  # more words') != key("x = 2")
