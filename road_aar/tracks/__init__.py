"""The steps from frames to tracks: object detection, camera motion and tracking. Nothing here is trained."""
