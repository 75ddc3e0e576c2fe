"""Errors that the user can fix, by cause. The command prints them without a traceback."""


class InputError(Exception):
    """Base class. The message is one line that names the cause and, if known, the remedy."""


class ConfigError(InputError):
    """An option, setting or argument is invalid. The message names it and the expected value."""


class DataError(InputError):
    """The content of an input file, feed or message is invalid."""


class StorageError(InputError):
    """Stored data cannot be read or written. The message names the path or the stored name."""


class BrokerError(InputError):
    """Kafka is unreachable, or a topic is in an unusable state."""
