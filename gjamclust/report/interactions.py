"""The figure of a Markov network."""

import pandas as pd
from scipy.spatial.distance import squareform

from gjamclust.posterior.correlation import supported
from gjamclust.posterior.interactions import CAUTION, interval_name
from gjamclust.report.network import network
from gjamclust.report.plot import Plot


def interaction_network(matrix: pd.DataFrame, table: pd.DataFrame, level: float) -> Plot:
    clear, interval = supported(table), interval_name(table, level)
    figure = network(matrix, f"Interaction in log odds, where the {interval} excludes 0", squareform(clear.to_numpy()))
    caption = f"A link is an interaction whose {interval} excludes 0. {CAUTION}"
    return Plot(figure, table[clear], "Network of the interactions", caption)
