"""The registered model's entry point. MLflow imports it by name, so nothing is pickled."""

from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from ml2p.errors import InputError
from ml2p.model import Model
from ml2p.storage import load


class Predictor:
    def __init__(self, model: Model) -> None:
        self.model = model

    def predict(self, responses: Any) -> pd.DataFrame:
        """From a frame or an array, or from JSON's columns or records. Never from a path."""
        if isinstance(responses, dict | list):
            responses = pd.DataFrame(responses)
        if not isinstance(responses, pd.DataFrame | np.ndarray):
            raise MlflowException.invalid_parameter_value("send the responses as a table")
        try:
            scores = self.model.score(responses)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        # For one person, `to_pandas` takes three times as long.
        return pd.DataFrame({c.name: c.to_numpy(writable=True) for c in scores}, copy=False)

    def get_raw_model(self) -> Model:
        return self.model


def _load_pyfunc(folder: str) -> Predictor:
    return Predictor(load(folder))
