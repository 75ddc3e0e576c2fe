"""Keeps the link-time ETAs where a predictor raises an exception or returns non-finite values."""

import logging

import numpy as np

from ..transit.prediction.etas import Etas, Predictor
from ..transit.tracking.tracker import TrackingResult

logger = logging.getLogger(__name__)


class PredictorFallback:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._is_failing = False  # consecutive failures are logged once

    def predict_etas(self, tracking: TrackingResult, etas: Etas) -> int:
        """Run the predictor on `etas` in place, and return the number of pings that fell back to link times."""
        columns = etas.seconds, etas.low, etas.high, etas.source
        link_time_columns = [column.copy() for column in columns]
        cause = None
        try:
            self._predictor.predict_etas(tracking, etas)
        except Exception as error:
            cause, is_invalid = error, np.ones(len(etas.seconds), bool)
        else:
            is_invalid = ~(np.isfinite(etas.seconds) & np.isfinite(etas.low) & np.isfinite(etas.high))
        if not is_invalid.any():
            self._is_failing &= not len(is_invalid)  # a batch with no ETAs is no evidence of recovery
            return 0
        if not self._is_failing:
            problem = "raised an exception" if cause else "returned non-finite ETAs"
            logger.warning("The model %s, so ETAs fall back to link times.", problem, exc_info=cause)
        self._is_failing = True
        row_fix_indexes = etas.get_fix_indexes()
        failed_fixes = np.unique(row_fix_indexes[is_invalid])
        failed_rows = np.isin(row_fix_indexes, failed_fixes)
        for column, link_time_column in zip(columns, link_time_columns, strict=True):
            column[failed_rows] = link_time_column[failed_rows]
        return len(failed_fixes)
