"""Reports on a fitted estimator: validation, segments and the summary."""
