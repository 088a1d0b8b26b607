# Every parameter, at its default. Copy this file and pass it as params_file:=...
/**:
  ros__parameters:
    autostart: true           # false leaves configure and activate to a lifecycle manager

    # The model
    backend: auto             # auto, tensorrt, cpu or reference
    threads: 0                # CPU threads; 0 goes by core count
    weights: ""               # a checkpoint from `refexp train`; empty is the shipped one
    tagger: ""                # likewise, what reads commands
    namer: ""                 # likewise, what labels objects
    speaker: ""               # likewise, what proposes descriptions
    encoder: ""               # a folder with OWL-ViT; empty downloads it
    cache: ""                 # the folder for engines; empty is the user's cache
    closer_look: true         # look again on a finer grid when unsure
    facing: false             # swap left and right, for a person who faces the robot
    vocabulary: [""]          # more names for objects, such as [pipette, "petri dish"]

    # Speech
    speech_type: std_msgs/msg/String
    speech_field: data        # `final` for hri_msgs/msg/LiveSpeech
    question_timeout: 20.0    # seconds that a question stays open

    # The camera
    compressed_image: false   # true: remap image to its .../compressed topic
    compressed_depth: false   # true: remap depth to its .../compressedDepth topic
    rectified: false          # true for image_rect topics
    depth_scale: 0.001        # metres per unit of 16-bit depth
    float_depth_scale: 1.0    # metres per unit of 32FC1 depth
    min_depth: 0.07           # metres below which depth gives no pose
    max_depth: 5.0            # metres beyond which depth gives no pose
    optical_frame: ""         # the z-forward frame, if the image's frame_id is an x-forward link
    camera_roll: 0.0          # degrees clockwise that turn the image upright; 0 uses tf
    gravity_frame: ""         # a tf frame whose z is up; empty is target_frame
    max_frame_age: 1.0        # seconds by which a frame may predate a request
    max_rate: 60.0            # the most frames taken up a second; lower it to spare the CPU

    # Outputs
    object_poses: true        # false: only the target gets a pose, which is faster
    target_frame: ""          # the frame of the planner outputs, such as base_link
