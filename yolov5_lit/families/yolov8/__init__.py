"""YOLOv8 and its relatives YOLOv5u, YOLO11 and YOLO26, which share an anchor-free head and its loss."""
