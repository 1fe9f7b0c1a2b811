"""hterf and its peers (R grf, ydf, EconML and an R-learner) behind one interface.

A wrapper's constructor converts and transfers the data, so that timing `fit_equal`, `fit_default`
or the function from `scorer` times the library alone. R grf needs an `Rscript` on PATH that has it.

Equal work means: no centering, no out-of-bag pass in the peers, exact cuts over all columns, no cap
on depth or imbalance, and 35% of the rows searched for each tree's cuts. hterf, grf and EconML draw
70% and fill the leaves from the other half; ydf has no honest uplift trees and skips that work.
"""

import atexit
import functools
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

import hterf

SUBSAMPLE = 0.7


class RSession:
    """One R process that evaluates a line at a time; a round trip costs about 0.1 ms."""

    _LOOP = (
        'library(grf); input <- file("stdin", "r");'
        "while (length(line <- readLines(input, 1))) {"
        'eval(parse(text = line), globalenv()); cat("\\n"); flush(stdout()) }'
    )

    def __init__(self):
        self._process = subprocess.Popen(
            ["Rscript", "-e", self._LOOP], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        atexit.register(self._process.communicate)

    def run(self, code):
        """Evaluate one line, and return what it wrote with `cat`."""
        print(code, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            raise RuntimeError(f"R stopped at: {code}")
        return answer.strip()

    def put(self, name, array):
        """Copy a vector or a matrix into R."""
        array = np.asarray(array, np.float64)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "array")
            array.T.tofile(path)
            self.run(f'{name} <- readBin("{path.as_posix()}", "double", {array.size})')
        if array.ndim == 2:
            self.run(f"dim({name}) <- c{array.shape}")

    def get(self, code):
        """Evaluate to a numeric vector."""
        return np.array(self.run(f'cat(sprintf("%.17g", {code}))').split(), np.float64)


r_session = functools.cache(RSession)


def as_numbers(X):
    """Give categories to grf and EconML as ordered codes, their cheapest encoding."""
    if isinstance(X, pd.DataFrame):
        return np.column_stack(
            [X[name].cat.codes if X[name].dtype == "category" else X[name] for name in X]
        ).astype(np.float64)
    return X


class Hterf:
    name = "hterf"

    def __init__(self, data, threads):
        self.data, self.threads = data, threads

    @staticmethod
    def version():
        return hterf.__version__

    def fit_equal(self, trees, leaf_size=5):
        forest = hterf.HTERF(
            n_estimators=trees,
            centering=None,
            max_samples=SUBSAMPLE,
            honest_fraction=0.5,
            max_features=None,
            min_samples_leaf=leaf_size,
        )
        self._fit(forest)

    def fit_default(self):
        self._fit(hterf.CausalForest())

    def _fit(self, forest):
        forest.set_params(n_jobs=self.threads, random_state=0, verbose=False)
        self.model = forest.fit(self.data.X, self.data.y, treatment=self.data.treatment)

    def leaves(self):
        return self.model.split_frequencies(max_depth=5_000).sum() / self.model.n_estimators + 1

    def scorer(self, X):
        return lambda: self.model.predict(X)


class Grf:
    """The data and the forest are R globals, so only the newest instance is usable."""

    name = "grf"
    default_trees = 2_000
    # grf tries a Poisson(mtry) number of columns, capped at p: only a large mtry gives all.
    all_columns = "mtry = 2 * ncol(X) + 30"

    def __init__(self, data, threads):
        self.r, self.threads = r_session(), threads
        self.r.put("X", as_numbers(data.X))
        self.r.put("y", data.y)
        self.r.put("w", data.treatment)

    @staticmethod
    def version():
        return r_session().run('cat(format(packageVersion("grf")))')

    def fit_equal(self, trees, leaf_size=5):
        self.fit(
            f"num.trees = {trees}, Y.hat = 0, W.hat = mean(w), sample.fraction = {SUBSAMPLE},"
            f"{self.all_columns}, min.node.size = {leaf_size}, alpha = 0, ci.group.size = 1,"
            "honesty.prune.leaves = FALSE, compute.oob.predictions = FALSE"
        )

    def fit_default(self, trees=default_trees):
        self.fit(f"num.trees = {trees}")

    def fit(self, arguments):
        self.r.run(
            f"forest <- causal_forest(X, y, w, {arguments}, num.threads = {self.threads}, seed = 1)"
        )

    def leaves(self):
        return (self.r.get('mean(lengths(forest[["_split_vars"]]))').item() + 1) / 2

    def scorer(self, X):
        self.r.put("X_new", as_numbers(X))
        return lambda: self.r.run(
            f"effect <- predict(forest, X_new, num.threads = {self.threads})$predictions"
        )


class Ydf:
    name = "ydf"
    default_trees = 300

    def __init__(self, data, threads):
        import ydf

        ydf.verbose(0)
        self.table = self._columns(data.X) | {
            "y": data.y.astype(np.float32),
            "w": data.treatment.astype(bool),
        }
        self.threads = threads
        # Its default score, Kullback-Leibler, finds no heterogeneity in a numeric outcome.
        self.learner = functools.partial(
            ydf.RandomForestLearner,
            label="y",
            uplift_treatment="w",
            task=ydf.Task.NUMERICAL_UPLIFT,
            uplift_split_score="EUCLIDEAN_DISTANCE",
            num_threads=threads,
        )

    @staticmethod
    def version():
        return version("ydf")

    @staticmethod
    def _columns(X):
        return {
            f"x{index}": column.to_numpy("S" if column.dtype == "category" else np.float32)
            for index, (_, column) in enumerate(pd.DataFrame(X).items())
        }

    def fit_equal(self, trees, leaf_size=5):
        self.model = self.learner(
            num_trees=trees,
            bootstrap_size_ratio=SUBSAMPLE / 2,
            sampling_with_replacement=False,
            num_candidate_attributes=-1,
            max_depth=-1,
            min_examples=2 * leaf_size,
            uplift_min_examples_in_treatment=leaf_size,
            compute_oob_performances=False,
        ).train(self.table)

    def fit_default(self, trees=default_trees):
        self.model = self.learner(num_trees=trees).train(self.table)

    def leaves(self):
        return (self.model.num_nodes() / self.model.num_trees() + 1) / 2

    def scorer(self, X):
        columns = self._columns(X)
        return lambda: self.model.predict(columns, num_threads=self.threads)


class EconML:
    name = "EconML"

    def __init__(self, data, threads):
        from econml import dml, grf

        self.X, self.y, self.treatment = as_numbers(data.X), data.y, data.treatment
        self.threads = threads
        self.forest = functools.partial(grf.CausalForest, n_jobs=threads, random_state=0)
        self.centered_forest = functools.partial(
            dml.CausalForestDML, discrete_treatment=True, n_jobs=threads, random_state=0
        )

    @staticmethod
    def version():
        return version("econml")

    def fit_equal(self, trees, leaf_size=5):
        # EconML has no minimum per arm: ask for the rows that hold as many of the rarer arm.
        rarer_share = min(self.treatment.mean(), 1 - self.treatment.mean())
        self.model = self.forest(
            n_estimators=trees,
            max_samples=SUBSAMPLE,
            max_features=None,
            min_samples_leaf=round(leaf_size / rarer_share),
            min_balancedness_tol=0.5,
            inference=False,
        ).fit(self.X, self.treatment, self.y)

    def fit_default(self):
        self.model = self.centered_forest().fit(self.y, self.treatment, X=self.X)

    def leaves(self):
        return np.mean([tree.get_n_leaves() for tree in self.model.estimators_])

    def scorer(self, X):
        X = as_numbers(X)
        return lambda: self.model.predict(X)


class RLearner:
    """EconML's `NonParamDML` with LightGBM's defaults in all three places. It is not a forest."""

    name = "R-learner"

    def __init__(self, data, threads):
        self.data, self.options = data, {"n_jobs": threads, "verbose": -1}

    @staticmethod
    def version():
        return f"(EconML {version('econml')}, LightGBM {version('lightgbm')})"

    def fit_default(self):
        from econml.dml import NonParamDML
        from lightgbm import LGBMClassifier, LGBMRegressor

        self.model = NonParamDML(
            model_y=LGBMRegressor(**self.options),
            model_t=LGBMClassifier(**self.options),
            model_final=LGBMRegressor(**self.options),
            discrete_treatment=True,
            random_state=0,
        ).fit(self.data.y, self.data.treatment, X=self.data.X)

    def scorer(self, X):
        return lambda: self.model.effect(X)


PEERS = [Grf, Ydf, EconML]
