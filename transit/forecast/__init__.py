"""The trip forecast stage: the published ETAs, through timepoints and layovers and into the next trips."""
