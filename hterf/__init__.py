"""Causal forests: how much does a treatment help each individual?

Names load on first use, so that `hterf.load` needs neither scikit-learn nor SciPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

try:
    import hterf._kernels.traverse  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "hterf._kernels.traverse":
        raise
    raise ImportError(
        f"hterf's kernels are not built in {__path__[0]}. Run `pip install -e .` in that checkout, "
        "or start Python in another folder to use an installed copy."
    ) from None

if TYPE_CHECKING:
    from hterf._estimators.causal_forest import CausalForest as CausalForest
    from hterf._estimators.dose_forest import DoseForest as DoseForest
    from hterf._estimators.evaluate import Evaluation as Evaluation
    from hterf._estimators.evaluate import evaluate as evaluate
    from hterf._estimators.evaluate import evaluate_scores as evaluate_scores
    from hterf._estimators.grf import GRF as GRF
    from hterf._estimators.hterf import HTERF as HTERF
    from hterf._estimators.instrumental_forest import InstrumentalForest as InstrumentalForest
    from hterf._estimators.metalearners import SLearner as SLearner
    from hterf._estimators.metalearners import TLearner as TLearner
    from hterf._estimators.regression import RegressionForest as RegressionForest
    from hterf._estimators.survival_forest import CausalSurvivalForest as CausalSurvivalForest
    from hterf._inference.balance import Balance as Balance
    from hterf._inference.estimates import Estimate as Estimate
    from hterf._inference.policy_value import GainCurve as GainCurve
    from hterf._inference.policy_value import PolicyValue as PolicyValue
    from hterf._inference.segments import Segments as Segments
    from hterf._inference.sensitivity import Bounds as Bounds
    from hterf._inference.sensitivity import Sensitivity as Sensitivity
    from hterf._inference.tables import Estimates as Estimates
    from hterf._onnx import to_onnx as to_onnx
    from hterf._scoring.container import ModelFileError as ModelFileError
    from hterf._scoring.drift import Drift as Drift
    from hterf._scoring.policy import Policy as Policy
    from hterf._scoring.scorer import Scorer as Scorer
    from hterf._scoring.scorer import load as load

__version__ = "0.2.0"

_HOMES = {
    "Balance": "_inference.balance",
    "Bounds": "_inference.sensitivity",
    "CausalForest": "_estimators.causal_forest",
    "CausalSurvivalForest": "_estimators.survival_forest",
    "DoseForest": "_estimators.dose_forest",
    "Drift": "_scoring.drift",
    "Estimate": "_inference.estimates",
    "Estimates": "_inference.tables",
    "Evaluation": "_estimators.evaluate",
    "GRF": "_estimators.grf",
    "GainCurve": "_inference.policy_value",
    "HTERF": "_estimators.hterf",
    "InstrumentalForest": "_estimators.instrumental_forest",
    "ModelFileError": "_scoring.container",
    "Policy": "_scoring.policy",
    "PolicyValue": "_inference.policy_value",
    "RegressionForest": "_estimators.regression",
    "SLearner": "_estimators.metalearners",
    "Scorer": "_scoring.scorer",
    "Segments": "_inference.segments",
    "Sensitivity": "_inference.sensitivity",
    "TLearner": "_estimators.metalearners",
    "evaluate": "_estimators.evaluate",
    "evaluate_scores": "_estimators.evaluate",
    "load": "_scoring.scorer",
    "to_onnx": "_onnx",
}
_MODULES = ("adapters", "dask", "datasets", "plot")

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"hterf.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'hterf' has no attribute {name!r}")
    return getattr(import_module(f"hterf.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, *_MODULES, "__version__"]
