import shutil
from pathlib import Path

from avforensics.run import Run

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_an_outside_data_set_extractor_and_method_train_and_predict(make_lab, lab, tmp_path, monkeypatch):
    for i, (path, label) in enumerate(lab.data().manifest.select("path", "label").iter_rows()):
        (folder := tmp_path / ("fake" if label else "real")).mkdir(exist_ok=True)
        shutil.copy(path, folder / f"{i}.mp4")
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setenv("AVFORENSICS_CONFIGS", str(EXAMPLES / "conf"))
    lab = make_lab("data=two_folders", f"data.root={tmp_path}", "audio=spectrum", "method=linear_probe")
    lab.train(trial := lab.plan("probe"))
    trial.save(lab.data(), lab.settings.options.output)

    losses = [point["loss"] for point in trial.curve("probe")]
    assert sum(losses[-5:]) < sum(losses[:5])
    assert 0 < Run(lab.settings.options.output).predict([("clip", path)])["score"][0] < 1
