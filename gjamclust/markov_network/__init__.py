"""The Markov network of Harris (2016): its likelihood, and the methods that find its MAP.

    log p(y) = sum_i alpha_i y_i + sum_{i<j} beta_ij y_i y_j - log Z

theta holds alpha, then the slopes of all species on each covariate in turn, then the upper triangle of beta row
by row. `gjamclust.markov` fits it to a table.
"""

from gjamclust.markov_network.functions import energy, gradient, information, log_likelihood, log_partition, pack

__all__ = ["energy", "gradient", "information", "log_likelihood", "log_partition", "pack"]
