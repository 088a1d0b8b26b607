"""Resolve the `speech_type` and `speech_field` parameters to a message class and a text getter."""

from collections.abc import Callable
from importlib import import_module
from operator import attrgetter
from typing import Any

from ros_refexp.core.common.errors import InputError


def resolve_speech_type(type_name: str, field: str) -> tuple[Any, Callable[[Any], str]]:
    """Return the class `package/msg/Name` or `package/Name`, and a getter for its `field`."""
    package, class_name = type_name.partition("/")[0], type_name.rpartition("/")[2]
    try:
        message_type = getattr(import_module(f"{package}.msg"), class_name)
    except (ImportError, AttributeError, TypeError) as error:
        raise InputError(
            f"speech_type {type_name!r} is not installed: source the workspace that has it, "
            "and write it like std_msgs/msg/String"
        ) from error
    get_text = attrgetter(field)
    try:
        is_string = isinstance(get_text(message_type()), str)
    except AttributeError:
        is_string = False
    if not is_string:
        raise InputError(
            f"speech_field {field!r} is not a string field of {type_name}: "
            f"choose from {message_type.get_fields_and_field_types()}"
        )
    return message_type, get_text
