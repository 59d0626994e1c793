import pytest

from avforensics.training.trial import Trial


@pytest.fixture
def plan_in(tmp_path):
    """`plan_in("name", lab)`: the lab's trial on its stored features, with none of its stages done."""

    def plan(name, lab):
        return Trial.plan(name, lab.settings.vary({"cache": str(tmp_path / name)}), lab.data())

    return plan
