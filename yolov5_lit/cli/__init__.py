"""The yolov5-lit command."""
