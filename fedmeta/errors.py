"""The errors that users are meant to read."""


class FedmetaError(Exception):
    """A failure with a known cause. Commands print the message, without a traceback."""


class InputError(FedmetaError, ValueError):
    """A setting, file or folder that cannot be used. Commands exit with status 2."""
