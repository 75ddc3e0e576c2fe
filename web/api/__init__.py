"""The JSON API. Times are Unix seconds, and unknown values are null."""
