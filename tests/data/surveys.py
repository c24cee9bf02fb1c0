"""A small survey, and ways to write it down."""

import numpy as np
import pandas as pd

from gjamclust.data.reading.new_sites import read_new_sites
from gjamclust.data.reading.survey import load_community
from gjamclust.settings.data import DataSettings
from gjamclust.settings.prediction import SiteSettings

PLOTS = pd.Index([f"P{number}" for number in range(1, 9)], name="site")
COUNTS = pd.DataFrame(
    {
        "Una prima": [3, 0, 1, 0, 7, 2, 0, 1],
        "Dua rara": [0, 2, 0, 0, 1, 1, 4, 0],
        "Tria minor": [1, 1, 0, 5, 0, 0, 2, 3],
    },
    PLOTS,
)
SITES = pd.DataFrame(
    {
        "depth": [1.5, 2.0, 4.5, 3.0, 9.5, 7.0, 2.0, 6.5],
        "shade": ["open", "closed"] * 4,
        "hours": [10, 20, 15, 30, 12, 40, 25, 18],
    },
    PLOTS,
)


def records(counts, names=("site", "species", "count"), zeros=False):
    long = counts.stack().rename_axis(names[:2]).rename(names[2]).reset_index()
    return long if zeros else long[long[names[2]] != 0].reset_index(drop=True)


def load(occurrences, sites=None, formula=None, **settings):
    return load_community(DataSettings(occurrences, sites, formula, **{"response": "count"} | settings))


def new_sites(community, sites, **request):
    (chunk,) = read_new_sites(community, sites, SiteSettings(**request), 1000)
    return chunk.sites


def assert_cells(community, expected):
    found = pd.DataFrame(community.values, community.sites, community.species)
    assert (set(found.index), set(found.columns)) == (set(expected.index), set(expected.columns))
    np.testing.assert_array_equal(found.loc[expected.index, expected.columns], expected)
