import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gjamclust.data.terms import estimable


@given(
    st.integers(0, 999), st.integers(3, 12), st.lists(st.sampled_from(["new", "sum", "constant", "zero"]), max_size=8)
)
def test_estimable_columns_are_those_that_raise_the_rank(seed, sites, kinds):
    random = np.random.default_rng(seed)
    design = np.ones((sites, 1))
    for kind in kinds:
        columns = {"new": random.normal(size=sites), "sum": design @ random.normal(size=design.shape[1])}
        design = np.c_[design, columns.get(kind, np.full(sites, 0.1 * (kind == "constant")))]
    ranks = [0, *(np.linalg.matrix_rank(design[:, : term + 1]) for term in range(design.shape[1]))]
    units = np.r_[1, 10 ** random.uniform(-6, 6, len(kinds))]
    assert estimable(design * units) == np.flatnonzero(np.diff(ranks)).tolist()


def test_powers_of_a_year_are_estimable_until_little_is_left_of_them():
    year = np.linspace(1990, 2020, 30)
    assert estimable(year[:, None] ** np.arange(6)) == [0, 1, 2, 3]
