"""The scikit-learn estimators: wiring only."""
