"""Fit a causal forest to a simulated trial, and compare its effects with the true ones."""

import hterf

# The effect depends on x0 and x1. The other three columns are noise.
trial = hterf.datasets.make_steps(4000, n_features=5, random_state=0)
forest = hterf.CausalForest(random_state=0).fit(trial.X, trial.y, treatment=trial.treatment)
print("Average effect:", forest.average_effect())

new = hterf.datasets.make_steps(5, n_features=5, random_state=1)
print("\nEffects for new rows\n  true  estimate  95% interval")
for true, estimate, (lower, upper) in zip(
    new.effect, forest.predict(new.X), forest.predict_interval(new.X)
):
    print(f"{true:6.2f}{estimate:10.2f}  {lower:.2f} to {upper:.2f}")

print("\nImportances")
for column, importance in enumerate(forest.feature_importances_):
    print(f"  x{column}  {importance:.2f}")
