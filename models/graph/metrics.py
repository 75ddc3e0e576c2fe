"""The paper's three error metrics: equations 24 to 26."""

import numpy as np


def compute_error_metrics(actual: np.ndarray, forecast: np.ndarray) -> dict[str, float]:
    error = np.abs(actual - forecast)
    nonzero = actual >= 1e-6
    return {
        "rmse_s": float(np.sqrt(np.mean(error**2))),
        "mae_s": float(np.mean(error)),
        "mape": float(np.sum(error[nonzero] / actual[nonzero]) / max(nonzero.sum(), 1)),
    }
