"""Reaching the model inside a search or a pipeline."""

import inspect
from functools import wraps
from itertools import chain
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sktpp._utils.storage import Stored
from sktpp.meta.wrappers import ProcessWrapper


class Unwrapped(Stored):
    """A fitted model's methods and attributes, behind the transformers that precede it."""

    def __init__(self, transformers: list[Any], estimator: Any) -> None:
        self._transformers = transformers
        self._owners = [estimator]
        if isinstance(estimator, ProcessWrapper):
            self._owners.append(estimator.estimator_)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("fit", "fit_transform", "partial_fit"):
            raise AttributeError(f"An unwrapped model has no {name}. Call it on the model itself.")
        owner = next((each for each in self._owners if hasattr(each, name)), self._owners[0])
        found = getattr(owner, name)
        if not inspect.ismethod(found) or list(inspect.signature(found).parameters)[:1] != ["X"]:
            return found

        @wraps(found)
        def method(X: Any, *args: Any, **kwargs: Any) -> Any:
            return found(self.process_and_table(X)[1], *args, **kwargs)

        return method

    def process_and_table(self, X: Any) -> tuple[Any, Any]:
        """Return the innermost estimator, and `X` as it reaches it."""
        for transformer in self._transformers:
            X = transformer.transform(X)
        return self._owners[-1], X

    def __dir__(self) -> list[str]:
        return sorted({name for each in self._owners for name in dir(each) if name[0] != "_"})

    def __repr__(self) -> str:
        return f"unwrap({self._owners[0]!r})"


def list_steps(model: Any) -> list[Any]:
    """Return the estimators that a table passes through, however searches and pipelines nest."""
    if isinstance(model, Pipeline):
        steps = [step for _, step in model.steps if step not in (None, "passthrough")]
        # A transformer that searches, as RFECV does, is one step.
        nested = [list_steps(each) if isinstance(each, Pipeline) else [each] for each in steps[:-1]]
        return [*chain(*nested), *list_steps(steps[-1])] if steps else []
    if hasattr(model, "best_estimator_"):
        return list_steps(model.best_estimator_)
    if hasattr(model, "cv_results_"):
        raise ValueError("The search kept no model to unwrap. Fit it with refit=True.")
    return [model]


def unwrap(model: Any) -> Any:
    """Give the methods and attributes of the final estimator in a search or pipeline.

    Those forward only scikit-learn's own methods. Here, every method that takes `X` gets it
    through the pipeline's transformers first. The point process in a `NextEventClassifier` or
    a `WaitingTimeRegressor` is reached too.

    Parameters
    ----------
    model : fitted estimator
        A search, a pipeline or an estimator, nested in any way.

    Examples
    --------
    >>> unwrap(search).survival(X, [1, 7])  # doctest: +SKIP
    """
    if isinstance(model, Unwrapped):
        return model
    check_is_fitted(model)
    *transformers, estimator = list_steps(model)
    return Unwrapped(transformers, estimator)
