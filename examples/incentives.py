"""How large must a cash incentive be? A dose's response in a real trial, as a picture.

Thornton (2008) offered people in Malawi a random sum for collecting their HIV test's result.
Needs the extra `plot` and the package `causaldata`.
"""

from causaldata import thornton_hiv

import hterf

people = thornton_hiv.load_pandas().data.dropna(subset=["got", "tinc", "villnum"])
X, collected, dollars = people[["age", "distvct"]], people["got"], people["tinc"]
forest = hterf.DoseForest(random_state=0).fit(X, collected, dollars, groups=people["villnum"])
print(forest.dose_response([0, 0.5, 1, 2]))

axes = hterf.plot.dose_response(forest)
axes.set(xlabel="Incentive, in dollars", ylabel="Share who collected the result")
axes.figure.set_size_inches(6.4, 3)
axes.figure.savefig("incentives.png", dpi=120)
