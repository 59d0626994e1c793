import pytest

SMALL = [
    "profile.sync_anomaly.network.width=32",
    "profile.sync_anomaly.sync={epochs:50,batch_size:6,crop_frames:32}",
    "profile.sync_anomaly.curriculum.windows=[32,32]",
    "profile.sync_anomaly.forecast={width:16,heads:2,epochs:3}",
]


@pytest.fixture(scope="session")
def sync_lab(make_lab):
    """Labs that all share one small sync model."""
    return lambda *overrides: make_lab("method=sync_anomaly", *SMALL, *overrides)


@pytest.fixture(scope="session")
def sync_run(sync_lab):
    from avforensics.run import Run
    from avforensics.studies.probing import trained_run

    return Run(trained_run(sync_lab("method.features=combined")), "cpu")
