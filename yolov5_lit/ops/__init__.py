"""Geometry with no learned state: boxes, overlaps, box coders, letterbox and NMS."""
