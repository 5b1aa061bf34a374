"""Binding a scenario's table of options to a plug-in function."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationError

from .exceptions import InputError, format_unknown_name


def bind_options(
    key: str, function: Callable[..., Any], options: Mapping[str, Any], positional_count: int
) -> Callable[..., Any]:
    """Return `function` with `options` as keyword arguments, after its first `positional_count` parameters.

    Raises `InputError`, which names the scenario key `key`, for an unknown or missing option, and for a value outside
    its parameter's `Annotated` type.
    """
    all_parameters = list(inspect.signature(function).parameters.values())
    accepts_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in all_parameters)
    parameters = {
        parameter.name: parameter
        for parameter in all_parameters[positional_count:]
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
    for name, value in options.items():
        if name not in parameters:
            if not accepts_any:
                raise InputError(f"{key}: {format_unknown_name('option', name, parameters)}")
        elif get_origin(annotation := parameters[name].annotation) is Annotated:
            try:
                TypeAdapter(annotation, config=ConfigDict(strict=True, allow_inf_nan=False)).validate_python(value)
            except ValidationError as error:
                requirement = error.errors()[0]["msg"].removeprefix("Input ")
                raise InputError(f"{key}.{name}: {requirement}, but is {value!r:.80}") from None
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in options:
            raise InputError(f"{key}.{name} is missing")
    return partial(function, **options) if options else function
