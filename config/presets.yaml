# What `camera:=` and `recogniser:=` stand for in refexp.launch.py. The names are each driver's
# defaults. `image:=`, `depth:=`, `camera_info:=` and `speech:=` override them.

camera:
  # ros2 launch realsense2_camera rs_launch.py align_depth.enable:=true enable_sync:=true
  realsense:
    topics:
      image: /camera/camera/color/image_raw
      depth: /camera/camera/aligned_depth_to_color/image_raw
      camera_info: /camera/camera/color/camera_info

  # ros2 launch zed_wrapper zed_camera.launch.py camera_model:=zed2i
  # Wrappers before 5.1 have rgb/image_rect_color and rgb/camera_info instead.
  zed:
    topics:
      image: /zed/zed_node/rgb/color/rect/image
      depth: /zed/zed_node/depth/depth_registered
      camera_info: /zed/zed_node/rgb/color/rect/camera_info
    parameters:
      rectified: true

  # depthai-ros 3, which undistorts on the device: ros2 launch depthai_ros_driver driver.launch.py
  oak:
    topics:
      image: /oak/rgb/image_raw
      depth: /oak/stereo/image_raw
      camera_info: /oak/rgb/camera_info
    parameters:
      rectified: true

  # depthai-ros 2, which starts a rectifier: ros2 launch depthai_ros_driver camera.launch.py
  oak_v2:
    topics:
      image: /oak/rgb/image_rect
      depth: /oak/stereo/image_raw
      camera_info: /oak/rgb/camera_info
    parameters:
      rectified: true

  # ros2 launch orbbec_camera gemini_330_series.launch.py depth_registration:=true
  # Each model has its own launch file.
  orbbec:
    topics:
      image: /camera/color/image_raw
      depth: /camera/depth/image_raw
      camera_info: /camera/color/camera_info

  # ros2 run usb_cam usb_cam_node_exe
  usb:
    topics:
      image: /image_raw
      camera_info: /camera_info

recogniser:
  # ros2 launch whisper_bringup whisper.launch.py stream:=True
  whisper:
    topics:
      speech: /whisper/transcription
    parameters:
      speech_type: whisper_msgs/msg/Transcription
      speech_field: text
    # A std_srvs/srv/SetBool service, called with true once it is available. whisper_ros 4.0.1 to
    # 4.0.9 starts with voice activity detection off, and transcribes nothing until this call.
    enable_service: /whisper/enable_vad
