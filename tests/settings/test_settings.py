import pytest

from gjamclust.errors import InputError
from gjamclust.settings.networks import GraphOutput, MarkovSettings
from gjamclust.settings.prediction import PredictSettings


@pytest.mark.parametrize("group", [PredictSettings, MarkovSettings, GraphOutput])
def test_every_interval_lies_strictly_between_0_and_1(group):
    assert group(interval="0.005").interval == 0.005
    for level in (0, 1, 95):
        with pytest.raises(InputError, match=f"--interval is {level}, but must lie between 0 and 1"):
            group(interval=level)
