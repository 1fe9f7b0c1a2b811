"""A `Problem` in, a `Fit` out: trends and boosted forests. It knows nothing of treatments."""
