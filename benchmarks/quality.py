"""Quality metrics for the predictions on the test rows. Higher is better.

The same code scores sqlml and its peer, from their output tables ordered by id.
"""

import numpy as np
from sklearn.metrics import r2_score, roc_auc_score


def _set_title(title):
    def attach_title(metric):
        metric.title = title
        return metric

    return attach_title


def _get_targets(tables):
    return tables.unseen["y"].to_numpy(zero_copy_only=False)


@_set_title("accuracy")
def compute_accuracy(tables, scored):
    return np.mean(_get_targets(tables) == scored.prediction.to_numpy())


@_set_title("AUC")
def compute_auc(tables, scored):
    positive_probability = np.where(scored.prediction, scored.probability, 1 - scored.probability)
    return roc_auc_score(_get_targets(tables), positive_probability)


@_set_title("R²")
def compute_r2(tables, scored):
    return r2_score(_get_targets(tables), scored.prediction)


@_set_title("1 - MAPE")
def compute_mape_complement(tables, scored):
    return 1 - np.mean(np.abs(scored.prediction.to_numpy() / _get_targets(tables) - 1))


@_set_title("hit rate")
def compute_hit_rate(tables, scored):
    """Return the fraction of rows whose top recommendation is a held-out item."""
    pairs = zip(scored.prediction, tables.unseen["y"].to_pylist(), strict=True)
    return np.mean([suggested in hidden for suggested, hidden in pairs])


@_set_title("variance explained")
def compute_variance_explained(tables, scored):
    """Return the ratio of between-cluster to total variance, averaged over the columns."""
    rows = tables.unseen.select(tables.input_names).to_pandas()
    rows = (rows - rows.mean()).fillna(0)
    clusters = rows.groupby(scored.prediction.to_numpy())
    between = (clusters.mean() ** 2).mul(clusters.size(), axis=0).sum()
    return (between / (rows**2).sum()).mean()
