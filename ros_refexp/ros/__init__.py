"""The ROS 2 node, which connects topics and services to the pipeline.

A frame passes through `CameraInput`, `FrameWorker`, `TargetManager` and `OutputPublishers`. A
request passes through `RequestServer`, `RequestWorker` and `TargetHandler` or `QueryHandler`.
Callbacks only store and enqueue, except for "stop". Each worker has its own thread, so a request
never queues behind a frame.
"""
