"""Sources of frames: folders of images, arrays and video files."""
