"""Declare the fields of `NodeParameters` as ROS parameters, and hold their current values."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from difflib import get_close_matches
from typing import Any

from rcl_interfaces.msg import (
    FloatingPointRange,
    IntegerRange,
    ParameterDescriptor,
    SetParametersResult,
)
from rclpy.node import Node

from ros_refexp.core.common.errors import InputError
from ros_refexp.ros.common.parameter_schema import NodeParameters, ParameterSpec, ReadTime

PARAMETER_SPECS: dict[str, ParameterSpec] = {
    field.name: field.metadata["spec"] for field in fields(NodeParameters)
}
"""The specification of each parameter, by name."""

_MISSPELLING_SIMILARITY = 0.83
"""An unknown name with a lower similarity may belong to another node in a shared `/**` file."""


class ParameterManager:
    """An invalid override does not stop the node: `validate` raises until it is set again."""

    def __init__(self, node: Node) -> None:
        self._errors: dict[str, str] = {}
        # rclpy has no public accessor for the overrides of undeclared parameters.
        overrides = {name: parameter.value for name, parameter in node._parameter_overrides.items()}
        self.current = NodeParameters(
            **{name: self._declare_parameter(node, name, overrides) for name in PARAMETER_SPECS}
        )
        self._report_unknown_names(node, overrides)
        self.is_configured = False
        """While true, only live parameters can be set, so that no change is silently ignored."""
        node.add_on_set_parameters_callback(self._on_set_parameters)

    def validate(self) -> None:
        """Raise `InputError` if an override has a misspelled name or an invalid value."""
        if self._errors:
            raise InputError("; ".join(self._errors.values()))

    def _declare_parameter(self, node: Node, name: str, overrides: Mapping[str, Any]) -> Any:
        value = default = getattr(NodeParameters, name)
        try:
            value = _convert_value(name, overrides.get(name, default))
        except InputError as error:
            self._errors[name] = str(error)
        # rclpy infers no type from an empty list.
        declared_value = default if value == () else value
        node.declare_parameter(
            name, declared_value, _build_descriptor(PARAMETER_SPECS[name]), ignore_override=True
        )
        return value

    def _report_unknown_names(self, node: Node, overrides: Mapping[str, Any]) -> None:
        for name in overrides:
            if node.has_parameter(name) or name.startswith("qos_overrides."):
                continue
            (closest_name,) = get_close_matches(name.lower(), PARAMETER_SPECS, 1, 0)
            message = f"unknown parameter {name}: the nearest known name is {closest_name}"
            is_misspelled = get_close_matches(
                name.lower(), [closest_name], 1, _MISSPELLING_SIMILARITY
            )
            if is_misspelled and closest_name not in overrides:
                self._errors[closest_name] = message
            else:
                node.get_logger().warning(message)

    def _on_set_parameters(self, parameters: Sequence[Any]) -> SetParametersResult:
        try:
            changes = {
                parameter.name: _convert_value(parameter.name, parameter.value)
                for parameter in parameters
                if parameter.name in PARAMETER_SPECS
            }
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        for name in changes:
            if self.is_configured and PARAMETER_SPECS[name].read_time is not ReadTime.LIVE:
                reason = f"{name} is read on configure: clean the node up, then set it"
                return SetParametersResult(successful=False, reason=reason)
        self.current = replace(self.current, **changes)
        self._errors = {
            name: message for name, message in self._errors.items() if name not in changes
        }
        return SetParametersResult(successful=True)


def _convert_value(name: str, value: Any) -> Any:
    """Return `value` in the type of the parameter's default, or raise InputError."""
    default, limits = getattr(NodeParameters, name), PARAMETER_SPECS[name].limits
    try:
        if isinstance(default, tuple):
            # ROS parses an empty YAML list as a parameter with no value.
            items = () if value is None else value
            if not isinstance(items, list | tuple | array):
                raise TypeError
            return tuple(_convert_scalar(item, type(default[0]), limits) for item in items)
        return _convert_scalar(value, type(default), limits)
    except (TypeError, ValueError) as error:
        example = list(default) if isinstance(default, tuple) else default
        range_text = " from {} to {}".format(*limits) if limits else ""
        raise InputError(
            f"parameter {name} cannot be {value!r:.60}: give it a value of type "
            f"{type(example).__name__}{range_text}, such as {example!r}"
        ) from error


def _convert_scalar(value: Any, value_type: type, limits: tuple[float, float] | None) -> Any:
    if type(value) is not value_type and (type(value), value_type) != (int, float):
        raise TypeError
    if limits and not limits[0] <= value <= limits[1]:
        raise ValueError
    return value_type(value)


def _build_descriptor(spec: ParameterSpec) -> ParameterDescriptor:
    """Return a descriptor with dynamic typing: `_convert_value` converts and checks the type."""
    descriptor = ParameterDescriptor(
        description=spec.description,
        read_only=spec.read_time is ReadTime.START,
        dynamic_typing=True,
    )
    if spec.limits:
        min_value, max_value = spec.limits
        if isinstance(min_value, int):
            descriptor.integer_range = [IntegerRange(from_value=min_value, to_value=max_value)]
        else:
            descriptor.floating_point_range = [
                FloatingPointRange(from_value=min_value, to_value=max_value)
            ]
    return descriptor
