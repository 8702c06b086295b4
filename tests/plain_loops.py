"""Cross-validation as a user would write it, one MPAClassifier at a time."""

import numpy as np
from sklearn import metrics

from jaxmpa import MPAClassifier


def conditions(n, n_classes, d=3, gap=0.8, seed=0, noise=0):
    """Gaussian classes of about equal size. ``noise`` seeds the rows, not the labels."""
    rng = np.random.default_rng(seed)
    y, means = rng.permutation(np.arange(n) % n_classes), gap * rng.normal(size=(n_classes, d))
    return np.random.default_rng([seed, noise + 1]).normal(size=(n, d)) + means[y], y


def fold_models(X, y, folds, sample_weight=None, **settings):
    for train, test in folds:
        weight = None if sample_weight is None else sample_weight[train]
        yield MPAClassifier(**settings).fit(X[train], y[train], weight), test


def fold_scores(X, y, folds, scoring="accuracy", sample_weight=None, **settings):
    scores, metric = [], getattr(metrics, f"{scoring}_score")
    for model, test in fold_models(X, y, folds, sample_weight, **settings):
        method = model.decision_function if scoring == "roc_auc" else model.predict
        weight = None if sample_weight is None else sample_weight[test]
        scores.append(metric(y[test], method(X[test]), sample_weight=weight))
    return np.array(scores)
