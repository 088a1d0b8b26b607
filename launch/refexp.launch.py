"""Start the node: `ros2 launch ros_refexp refexp.launch.py camera:=realsense`."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

import yaml
from ament_index_python.packages import get_package_share_directory
from launch import Action, LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction
from launch.logging import get_logger
from launch_ros.actions import Node

CONFIG_DIRECTORY = Path(get_package_share_directory("ros_refexp")) / "config"
"""The installed `config` directory."""
PRESETS = yaml.safe_load((CONFIG_DIRECTORY / "presets.yaml").read_text())
"""The presets of the `camera` and `recogniser` arguments, by argument and preset name."""
DEFAULT_PARAMETERS = yaml.safe_load((CONFIG_DIRECTORY / "refexp.yaml").read_text())["/**"][
    "ros__parameters"
]
"""The node's parameters and their defaults."""
INPUT_TOPICS = ("image", "depth", "camera_info", "speech")
"""The input topics. Each has a launch argument that remaps it."""


def generate_launch_description() -> LaunchDescription:
    """Declare the arguments. `ros2 launch --show-args` lists them."""
    declare, booleans = DeclareLaunchArgument, ["true", "false"]
    arguments = [
        *(
            declare(
                argument, default_value="none", choices=["none", *presets], description="A preset."
            )
            for argument, presets in PRESETS.items()
        ),
        *(
            declare(topic, default_value="", description="A topic to use.")
            for topic in INPUT_TOPICS
        ),
        declare(
            "params_file", default_value=str(CONFIG_DIRECTORY / "refexp.yaml"), description="YAML."
        ),
        declare("namespace", default_value="", description="The node's namespace."),
        declare("use_sim_time", default_value="false", choices=booleans, description="Use /clock."),
        declare("rviz", default_value="false", choices=booleans, description="Start RViz too."),
    ]
    check_arguments = OpaqueFunction(
        function=_report_unknown_arguments, args=[[argument.name for argument in arguments]]
    )
    return LaunchDescription(
        [*arguments, check_arguments, OpaqueFunction(function=_create_actions)]
    )


def _report_unknown_arguments(context: LaunchContext, known_names: Sequence[str]) -> None:
    """Warn of likely misspellings. They are not errors: an including file may declare them."""
    for name in sorted(context.launch_configurations.keys() - set(known_names)):
        for closest_name in get_close_matches(name, [*known_names, *DEFAULT_PARAMETERS], 1, 0.8):
            remedy = (
                f"set the node parameter {closest_name} in params_file"
                if closest_name in DEFAULT_PARAMETERS
                else f"the nearest known name is {closest_name}"
            )
            get_logger("refexp").warning(f"{name} is not an argument of refexp.launch.py: {remedy}")


def _create_actions(context: LaunchContext) -> list[Action]:
    arguments = context.launch_configurations
    params_file = Path(arguments["params_file"]).expanduser()
    if not params_file.is_file():
        raise FileNotFoundError(f"params_file {params_file} does not exist: check its path")
    clock_parameters = {"use_sim_time": True} if arguments["use_sim_time"] == "true" else {}
    topics, parameters, enable_services = {}, dict(clock_parameters), []
    for argument, presets in PRESETS.items():
        preset = presets.get(arguments[argument], {})
        topics |= preset.get("topics", {})
        parameters |= preset.get("parameters", {})
        enable_services += filter(None, [preset.get("enable_service")])
    topics |= {topic: arguments[topic] for topic in INPUT_TOPICS if arguments[topic]}

    nodes = [
        Node(
            package="ros_refexp",
            executable="refexp_node",
            namespace=arguments["namespace"] or None,
            parameters=[params_file, parameters],
            remappings=list(topics.items()),
            output="screen",
        )
    ]
    if arguments["rviz"] == "true":
        nodes.append(
            Node(
                package="rviz2",
                executable="rviz2",
                namespace=arguments["namespace"] or None,
                arguments=["-d", str(CONFIG_DIRECTORY / "refexp.rviz")],
                parameters=[clock_parameters],
            )
        )
    service_calls = [
        ExecuteProcess(
            cmd=["ros2", "service", "call", service, "std_srvs/srv/SetBool", "{data: true}"],
            output="screen",
        )
        for service in enable_services
    ]
    return [*nodes, *service_calls]
