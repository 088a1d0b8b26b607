"""Consistency of `docs/interface.md`, the parameter file and the launch presets with the node."""

import re
from importlib.util import find_spec
from pathlib import Path

import yaml
from rcl_interfaces.srv import DescribeParameters, ListParameters

from ros_refexp import msg, srv
from ros_refexp.core.common.images import MAX_PIXELS
from ros_refexp.core.common.results import Status
from ros_refexp.core.grounding.query import MAX_WORDS
from ros_refexp.core.language.parser import MAX_TEXT_LENGTH
from ros_refexp.ros.common.limits import QUEUE_DEPTH, REQUEST_TIMEOUT_S
from ros_refexp.ros.common.parameter_schema import NodeParameters
from ros_refexp.ros.common.parameters import PARAMETER_SPECS

REPOSITORY_ROOT = Path(__file__).parents[2]
"""The directory that contains `docs/` and `config/`."""
INTERFACE_PAGE = (REPOSITORY_ROOT / "docs" / "interface.md").read_text()
"""The Markdown source of the interface reference."""
PARAMETER_DEFAULTS = vars(NodeParameters()) | {"vocabulary": list(NodeParameters.vocabulary)}
"""The default of each parameter, with the types that YAML parses to."""


def parse_table(heading):
    """Return the rows of the first table under `heading`, keyed by their first cell."""
    table_body = re.search(
        rf"## {heading}\n.*?\n\|---[^\n]*\n(.*?)(\n\n|\Z)", INTERFACE_PAGE, re.DOTALL
    )[1]
    rows = [
        [cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table_body.splitlines()
    ]
    return {row[0]: row[1:] for row in rows}


def test_documented_topics_and_services_match_the_node(harness):
    def get_declared_types(query_graph):
        types_by_name = {
            name.removeprefix(f"{harness.namespace}/"): types[0]
            for name, types in query_graph("refexp", harness.namespace)
        }
        builtin_prefixes = ("refexp/", "/rosout", "/parameter_events")
        return {
            name: re.sub("/(msg|srv)/", "/", type_name)
            for name, type_name in types_by_name.items()
            if not name.startswith(builtin_prefixes)
        }

    def get_documented_types(heading):
        rows = parse_table(heading).items()
        return {name: row[0] for name, row in rows if find_spec(row[0].split("/")[0])}

    harness.wait_for_status()
    for heading, query_graph in [
        ("Inputs", harness.node.get_subscriber_names_and_types_by_node),
        ("Outputs", harness.node.get_publisher_names_and_types_by_node),
        ("Services", harness.node.get_service_names_and_types_by_node),
    ]:
        assert get_declared_types(query_graph) == get_documented_types(heading)


def test_documented_fields_and_statuses_match_the_interface_types():
    types_by_name = {
        name: [getattr(msg, name)] for name in ("Target", "Object", "ObjectArray", "Description")
    }
    for name in ("GroundExpression", "DescribeObject", "SelectTarget"):
        types_by_name[name] = [getattr(srv, name).Request, getattr(srv, name).Response]
    for name, message_types in types_by_name.items():
        fields = [
            field
            for message_type in message_types
            for field in message_type.get_fields_and_field_types()
        ]
        assert re.findall(r"(\w+)`", f"`{parse_table('Types')[name][0]}`") == fields
    for name, (value, *_) in parse_table("Statuses").items():
        assert getattr(msg.Target, name) == int(value) == Status[name]


def test_documented_parameters_match_the_node_descriptors(harness):
    rows = parse_table("Parameters")
    names = harness.call_service(ListParameters, "refexp/list_parameters").result.names
    assert set(names) - {"use_sim_time", "start_type_description_service"} == set(rows)
    response = harness.call_service(
        DescribeParameters, "refexp/describe_parameters", names=list(rows)
    )
    for descriptor in response.descriptors:
        default, limits, read_time, description = rows[descriptor.name]
        ranges = [*descriptor.integer_range, *descriptor.floating_point_range]
        assert yaml.safe_load(default) == PARAMETER_DEFAULTS[descriptor.name]
        assert limits == "".join(
            f"{bounds.from_value:g} to {bounds.to_value:g}" for bounds in ranges
        )
        assert (read_time, description) == (
            PARAMETER_SPECS[descriptor.name].read_time.value,
            descriptor.description,
        )


def test_documented_limits_match_the_constants():
    assert [row[0] for row in parse_table("Limits").values()] == [
        f"{MAX_TEXT_LENGTH:,} characters",
        f"{MAX_WORDS} words",
        f"{MAX_PIXELS:,} pixels",
        f"{QUEUE_DEPTH} requests",
        f"{REQUEST_TIMEOUT_S:g} s",
    ]


def test_parameter_file_has_the_defaults_and_presets_use_declared_names():
    config_directory = REPOSITORY_ROOT / "config"
    parameter_file = yaml.safe_load((config_directory / "refexp.yaml").read_text())
    assert parameter_file["/**"]["ros__parameters"] == PARAMETER_DEFAULTS
    for presets in yaml.safe_load((config_directory / "presets.yaml").read_text()).values():
        for preset in presets.values():
            assert set(preset["topics"]) <= set(parse_table("Inputs"))
            assert set(preset.get("parameters", ())) <= set(PARAMETER_DEFAULTS)
