"""One-vs-one: a fit for each pair of classes, for the estimators and for cross-validation."""
