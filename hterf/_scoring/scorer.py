"""A fitted model on its own: it scores with NumPy alone, and holds no training data."""

import os
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from hterf._input.values import show
from hterf._scoring import model
from hterf._scoring.container import ModelFileError, Path, read_file, write_file
from hterf._scoring.file_format import Contents, from_bytes, to_bytes
from hterf._scoring.forest import Cells


class Scorer:
    """A saved forest, as `hterf.load` returns it. Its results are the estimator's, bit for bit.

    It is immutable and picklable, and may be shared among threads and forked processes.
    """

    __slots__ = ("_contents",)

    _contents: Contents

    def __init__(self, contents: Contents) -> None:
        if not isinstance(contents, Contents):
            raise TypeError("A Scorer is not built directly. Call hterf.load(path).")
        object.__setattr__(self, "_contents", contents)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The columns that it needs. Those of an array are x0, x1, ..."""
        return tuple(self._contents.schema.names)

    @property
    def treatments(self) -> tuple[Any, ...]:
        """The labels (control, treated). A regression has none."""
        return self._contents.treatments

    def predict(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """Estimate each row's effect, treated minus control; in a regression, its mean outcome.

        Parameters
        ----------
        X : frame or array of shape (n_samples, n_features)
            A frame's columns are matched by name.
        n_jobs : int, optional
            Threads for a large batch. By default, all cores.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return model.predict(self._contents.model, self._cells(X), n_jobs)

    def predict_interval(
        self, X: Any, level: float = 0.95, *, n_jobs: int | None = None
    ) -> np.ndarray:
        """Confidence intervals for the mean effect at each row, from a CausalForest or a GRF.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The lower and upper ends.
        """
        return model.predict_interval(self._contents.model, self._cells(X), level, n_jobs)

    def predict_one(self, row: Mapping[str, Any]) -> float:
        """Score one row in microseconds.

        Parameters
        ----------
        row : mapping
            A value for every column, as JSON gives it: a number, text, an ISO 8601 date, or None
            where it is missing. Other fields are ignored.
        """
        fitted, schema, _ = self._contents
        return model.predict(fitted, Cells.of(schema.encode_one(row), schema.n_levels), 1).item()

    def save(self, path: Path) -> None:
        """Write the model to a file. If that fails, any older file stays whole."""
        content = to_bytes(self._contents)
        try:
            from_bytes(content)  # never replace a good file with one that cannot be loaded
        except ModelFileError as error:
            raise ValueError(f"Cannot save this model: {error} Rescale y and refit.") from None
        write_file(path, content)

    def _cells(self, X: Any) -> Cells:
        schema = self._contents.schema
        return Cells.of(schema.encode(X), schema.n_levels)

    def __setattr__(self, name: str, value: Any = None) -> NoReturn:
        raise AttributeError(f"A Scorer is immutable, so {name!r} cannot change.")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle then holds no more than a file does, and outlives changes to private classes.
        return _unpickle, (to_bytes(self._contents),)

    def __repr__(self) -> str:
        arms = ", {1!r} against {0!r}".format(*self.treatments) if self.treatments else ""
        return f"<hterf.Scorer of {len(self.feature_names)} columns{arms}>"


def load(path: Path) -> Scorer:
    """Read a model that `save` wrote. The file holds no code, and is checked before it is used.

    Raises
    ------
    ModelFileError
        If the file is foreign, truncated, altered, or in a newer format.
    """
    try:
        return Scorer(from_bytes(read_file(os.fspath(path))))
    except ModelFileError as error:
        raise ModelFileError(f"Cannot load {os.fspath(path)!r}: {error}") from None


def as_scorer(model: Any) -> Scorer:
    if isinstance(model, Scorer):
        return model
    if not hasattr(model, "_scorer"):
        raise TypeError(
            f"model must be a fitted hterf forest or a Scorer, not {show(model)}. "
            "For a saved model, pass hterf.load(path)."
        )
    return model._scorer()


def _unpickle(content: bytes) -> Scorer:
    return Scorer(from_bytes(content))
