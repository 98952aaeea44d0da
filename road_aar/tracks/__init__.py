"""From frames to tracks: detections, camera motion and tracking. Nothing here is trained."""
