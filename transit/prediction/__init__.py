"""The prediction stage: ETAs from link times, and their calibration and error sampling."""
