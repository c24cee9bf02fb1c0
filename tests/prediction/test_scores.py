import numpy as np
import pytest
from scipy import stats

from gjamclust.prediction.scores import overall, species_scores


def test_scores_match_scipy_and_skip_what_is_undefined():
    random = np.random.default_rng(0)
    values = np.column_stack(
        [random.integers(0, 2, 40), np.zeros(40), random.poisson(1, 40), random.normal(size=40), np.full(40, np.nan)]
    )
    values[:5, [0, 2]] = np.nan
    predicted = {name: random.random((40, 5)).round(1) for name in ("mean", "presence", "log_score")}
    table = species_scores([*"ABCDE"], ("presence", "presence", "count", "continuous", "count"), values, predicted)
    for name, j in (("A", 0), ("C", 2)):
        chance, present = predicted["presence"][5:, j], values[5:, j] > 0
        wins = stats.mannwhitneyu(chance[present], chance[~present]).statistic
        assert table.loc[name, "auc"] == pytest.approx(wins / present.sum() / (~present).sum())
        assert table.loc[name, "tjur_r2"] == pytest.approx(chance[present].mean() - chance[~present].mean())
        assert table.loc[name, "log_score"] == pytest.approx(predicted["log_score"][5:, j].mean())
    error = np.mean((values[:, 3] - predicted["mean"][:, 3]) ** 2)
    assert table.loc["D", ["rmse", "r2"]].tolist() == pytest.approx([np.sqrt(error), 1 - error / values[:, 3].var()])
    assert table.loc["C", "spearman"] == pytest.approx(stats.spearmanr(values[5:, 2], predicted["mean"][5:, 2])[0])
    assert table["auc"].notna().tolist() == [True, False, True, False, False]
    assert table["sites"].tolist() == [35, 40, 35, 40, 0]
    assert np.isfinite([*overall(table).values(), table.loc["B", "log_score"]]).all()
