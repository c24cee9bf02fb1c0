"""Lists in a batch file."""

import pytest

from gjamclust.settings.batch import read_batch


@pytest.mark.parametrize(
    ("written", "fits"),
    [('["x", "y"]', ["x,y"]), ('["none", "x"]', ["none", "x"]), ('["x,y", "x"]', ["x,y", "x"]), ('["none"]', ["none"])],
)
def test_a_list_of_coordinates_is_one_pair_only_if_it_names_two_columns(tmp_path, written, fits):
    (tmp_path / "study.toml").write_text(f'occurrences = "y.csv"\n[[fit]]\ncoordinates = {written}\n')
    assert [fit.data.coordinates for fit in read_batch(tmp_path / "study.toml", {})[1]] == fits
