"""Headway regularity statistics, computed from sums that are additive over batches, stops and routes."""

from typing import NamedTuple

import numpy as np

from ..settings import HeadwaySettings

TERM_COUNT = 10


def classify_headways(
    headway_s: np.ndarray, nominal_s: np.ndarray, settings: HeadwaySettings
) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the bunched and of the gapped headways."""
    headway, nominal = headway_s.astype(float), nominal_s.astype(float)
    return headway < settings.bunched_share * nominal, headway > settings.gapped_share * nominal


def compute_regularity_terms(headway_s: np.ndarray, nominal_s: np.ndarray, settings: HeadwaySettings) -> np.ndarray:
    """Return an array of shape [headway, TERM_COUNT]. Sum any of its rows, and pass the sum to `compute_regularity`."""
    has_nominal = nominal_s > 0
    headway = np.where(has_nominal, headway_s, 0).astype(float)
    nominal = np.where(has_nominal, nominal_s, 0).astype(float)
    is_bunched, is_gapped = classify_headways(headway, nominal, settings)
    moments = headway, headway**2, nominal, nominal**2, (headway - nominal) ** 2
    return np.column_stack((np.ones(len(headway)), headway_s, has_nominal, is_bunched, is_gapped, *moments))


def get_bunched_count(sums: np.ndarray) -> int:
    _, _, _, bunched, *_ = sums
    return int(bunched)


class Regularity(NamedTuple):
    """Headway statistics, NaN where there are no data. All but the first two fields need a nominal headway."""

    headway_count: float
    mean_s: float
    variation: float  # the spread of headways about their nominal, over the mean nominal (as in the TCQSM)
    bunched_share: float
    gapped_share: float
    excess_wait_s: float  # of a rider who arrives at random, over the wait at nominal headways


def compute_regularity(sums: np.ndarray) -> Regularity:
    """Return the statistics of `sums`, whose first axis has length TERM_COUNT."""
    count, total, nominal_count, bunched, gapped, headway, headway2, nominal, nominal2, deviation2 = sums
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = np.maximum(deviation2 / nominal_count - ((headway - nominal) / nominal_count) ** 2, 0)
        return Regularity(
            headway_count=count,
            mean_s=total / count,
            variation=np.sqrt(variance) / (nominal / nominal_count),
            bunched_share=bunched / nominal_count,
            gapped_share=gapped / nominal_count,
            excess_wait_s=(headway2 / headway - nominal2 / nominal) / 2,
        )
