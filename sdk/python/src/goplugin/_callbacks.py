"""Checks the functions that a program hands over to be called much later."""

import inspect


def check_callback(option: str, callback: object, *parameters: str) -> None:
    """Raises TypeError unless calling callback with these parameters would run its code."""
    wanted = f"a function that takes {' and '.join(parameters) or 'no arguments'}"
    if not callable(callback):
        raise TypeError(f"{option} must be {wanted}, not {type(callback).__name__}")
    if inspect.isgeneratorfunction(callback) or inspect.isasyncgenfunction(callback):
        raise TypeError(f"{option} must not yield, since calling a generator function runs none of its code")
    try:
        inspect.signature(callback, follow_wrapped=False).bind(*parameters)
    except TypeError as error:
        raise TypeError(f"{option} must be {wanted}: {error}") from None
    except ValueError:
        pass  # Some built-in functions do not say what they take.
