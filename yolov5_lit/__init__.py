"""YOLOv5 v6 on PyTorch Lightning."""
