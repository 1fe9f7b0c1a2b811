"""A fitted model on its own: it scores with NumPy alone, and holds no training data."""

import json
import os
from collections.abc import Mapping
from importlib import import_module
from typing import Any, NoReturn

import numpy as np

from hterf._input.values import show
from hterf._scoring import drift, model, shapley
from hterf._scoring.container import ModelFileError, Path, read_file, write_file
from hterf._scoring.drift import Drift
from hterf._scoring.file_format import Contents, from_bytes, open_bytes, read_contents, to_bytes
from hterf._scoring.forest import Cells
from hterf._scoring.outcomes import predict_outcomes

# For a file whose `kind` is not "model", the module whose read(header, arrays) reads it.
READERS = {"policy": "hterf._scoring.policy_format"}


class NotAvailableError(ValueError, AttributeError):
    """An AttributeError too, since a notebook reads every attribute to show an object."""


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
        """The arms' labels, control first. A regression or a dose has none."""
        return self._contents.treatments

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of what the file says of itself, as plain JSON values.

        The keys are "release", "estimator", "parameters", "n_rows", "notes", "columns" (each
        one's kind, by name) and "treatments".
        """
        stored = json.loads(json.dumps(_stored(self._contents.metadata, "metadata")))
        columns = {column.name: column.kind for column in self._contents.schema.columns}
        return stored | {"columns": columns, "treatments": list(self.treatments)}

    @property
    def expected_value(self) -> Any:
        """The estimate when no column is known, from which `shap_values` start."""
        fitted, backgrounds = self._explained()
        return fitted.effects_of(lambda term: shapley.expected_value(term.mean, backgrounds[term]))[
            ()
        ]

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
        ndarray of shape (n_samples,), or (n_samples, n_arms - 1) for more than two arms
        """
        return model.predict(self._contents.model, self._cells(X), n_jobs)

    def predict_interval(
        self, X: Any, level: float = 0.95, *, n_jobs: int | None = None
    ) -> np.ndarray:
        """Confidence intervals for the mean effect at each row, not for one individual's effect.

        Returns
        -------
        ndarray of shape (n_samples, 2), or (n_samples, n_arms - 1, 2)
            The lower and upper ends.
        """
        return model.predict_interval(self._contents.model, self._cells(X), level, n_jobs)

    def predict_outcomes(
        self, X: Any, doses: Any = None, *, n_jobs: int | None = None
    ) -> np.ndarray:
        """Each row's mean outcome under each arm, control first, or at each of some `doses`.

        Returns
        -------
        ndarray of shape (n_samples, n_arms) or (n_samples, n_doses)
        """
        return predict_outcomes(self._contents.model, self._cells(X), doses, n_jobs)

    def predict_one(self, row: Mapping[str, Any]) -> float | list[float]:
        """Score one row in microseconds. More than two arms give a list.

        Parameters
        ----------
        row : mapping
            A value for every column, as JSON gives it: a number, text, an ISO 8601 date, or None
            where it is missing. Other fields are ignored.
        """
        schema = self._contents.schema
        cells = Cells.of(schema.encode_one(row), schema.n_levels)
        return model.predict(self._contents.model, cells, 1).tolist()[0]

    def shap_values(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """Divide each row's estimate among the columns, as the estimator's `shap_values` does.

        Returns
        -------
        ndarray of shape (n_samples, n_features), or (n_samples, n_features, n_arms - 1)
        """
        (fitted, backgrounds), cells = self._explained(), self._cells(X)
        return fitted.effects_of(
            lambda term: shapley.shapley_values(term.mean, backgrounds[term], cells, n_jobs)
        )

    def drift(self, X: Any) -> Drift:
        """Say, by column, what is new, missing, out of range or shifted since training.

        Returns
        -------
        Drift
            It prints as a table, and `drifted` names the columns that have changed.
        """
        return drift.drift(_stored(self._contents.profile, "drift"), self._contents.schema, X)

    def unfamiliar(self, X: Any) -> np.ndarray:
        """Flag the rows unlike any in training, whose estimates are extrapolations.

        Such a row has a label that the model does not know, a value beyond the training range, or
        no value in a column that always had one.

        Returns
        -------
        boolean ndarray of shape (n_samples,)
        """
        profile = _stored(self._contents.profile, "unfamiliar")
        return drift.unfamiliar(profile, self._contents.schema, X)

    def save(self, path: Path, *, notes: Any = None) -> None:
        """Write the model to a file. If that fails, any older file stays whole.

        Parameters
        ----------
        notes : text, or any value that JSON can hold, optional
            It becomes `metadata["notes"]`. By default, a loaded model keeps those that it has.
        """
        contents = self._contents
        if notes is not None:
            metadata = (contents.metadata or {}) | {"notes": _as_json(notes)}
            contents = contents._replace(metadata=metadata)
        try:
            content = to_bytes(contents)
            from_bytes(content)  # never replace a good file with one that cannot be loaded
        except ValueError as error:
            raise ValueError(f"Cannot save this model: {error} Rescale y and refit.") from None
        write_file(path, content)

    @property
    def _output_name(self) -> str:
        """A regression alone has neither arms nor intervals."""
        fitted = self._contents.model
        plain = isinstance(fitted, model.SumModel) and fitted.terms[0].spread is None
        return "prediction" if plain and not self.treatments else "effect"

    def _explained(self) -> tuple[model.SumModel, dict[model.Term, shapley.Background]]:
        fitted = check_is_a_sum(self._contents.model)
        backgrounds = _stored(self._contents.backgrounds, "SHAP values")
        return fitted, dict(zip(fitted.terms, backgrounds))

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
        control, *others = map(repr, self.treatments or [None])
        arms = f", {', '.join(others)} against {control}" if others else ""
        return f"<hterf.Scorer of {len(self.feature_names)} columns{arms}>"


def check_is_a_sum(fitted: model.Model) -> model.SumModel:
    if isinstance(fitted, model.SlopeModel):
        raise NotAvailableError(
            "GRF's estimate is a ratio, not a sum of leaves, so it has no exact SHAP values. "
            "Use CausalForest or HTERF."
        )
    return fitted


def _stored[Part](part: Part | None, purpose: str) -> Part:
    if part is None:
        raise NotAvailableError(
            f"This model was first saved in format 1, which stored nothing for {purpose}. "
            "Fit it again and save it with this release."
        )
    return part


def _as_json(notes: Any) -> Any:
    try:
        return json.loads(json.dumps(notes, allow_nan=False, default=np.generic.item))
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(
            f"notes must be text, finite numbers, or lists and dicts of those, not {show(notes)}."
        ) from error


def load(path: Path) -> Any:
    """Read what `save` wrote: a `Scorer` for a forest, or a policy.

    The file holds no code, and is checked before it is used.

    Raises
    ------
    ModelFileError
        If the file is foreign, truncated, altered, or in a newer format.
    """
    try:
        return loads(read_file(os.fspath(path)))
    except ModelFileError as error:
        raise ModelFileError(f"Cannot load {os.fspath(path)!r}: {error}") from None


def loads(content: bytes) -> Any:
    header, arrays = open_bytes(content)
    kind = header.get("kind") if isinstance(header, dict) else None
    if isinstance(kind, str) and kind in READERS:
        loaded = import_module(READERS[kind]).read(header, arrays)
    else:
        loaded = Scorer(read_contents(header, arrays))
    arrays.finish()
    return loaded


def as_scorer(model: Any) -> Scorer:
    if isinstance(model, Scorer):
        return model
    if not hasattr(model, "_scorer"):
        if hasattr(model, "assign_one"):
            raise TypeError("model must be a forest or a Scorer. A policy runs by its own assign.")
        raise TypeError(
            f"model must be a fitted hterf forest or a Scorer, not {show(model)}. "
            "For a saved model, pass hterf.load(path)."
        )
    return model._scorer()


def _unpickle(content: bytes) -> Scorer:
    return Scorer(from_bytes(content))
