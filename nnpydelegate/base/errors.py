"""The errors that users can catch."""


class Error(Exception):
    """The base of the errors below. Its text is written for the user."""


class ModelError(Error, ValueError):
    """A model file is damaged, of another format, or beyond a limit."""


class UsageError(Error, ValueError):
    """An option or an input is wrong."""


class DelegateError(Error, RuntimeError):
    """The delegate or a backend could not do what was asked."""


class NotFullyDelegated(DelegateError):
    """`require_full` was set, and some node stays on the CPU."""
