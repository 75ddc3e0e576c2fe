"""Errors that make a whole file unusable as pings. In a directory, such a file is skipped."""

from ...transit.errors import DataError


class NotPingsError(DataError):
    """A file of another type, such as a stop list or a feed without vehicle positions."""


class FeedError(DataError):
    """A response in which the feed itself reports an error."""


class CorruptFileError(DataError):
    """A file or a response that cannot be parsed, so its pings are lost."""


SKIPPABLE_ERRORS = (NotPingsError, FeedError, CorruptFileError)
