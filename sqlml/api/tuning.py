"""The result of `Database.tune`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlml.api.model import Model
from sqlml.model_selection.tuning import Ranking


@dataclass(frozen=True, repr=False)
class Tuning(Ranking):
    """The cross-validated metrics of each grid search candidate, ranked by `metric`."""

    _train_model: Callable[..., Model]

    def train(self, name: str, **options: Any) -> Model:
        """Train the best candidate on all rows. `options` are the keywords of `Database.train`."""
        return self._train_model(name, self.best, **options)

    def __repr__(self) -> str:
        return repr(self.results)

    def _repr_html_(self) -> str:
        return self.results._repr_html_()
