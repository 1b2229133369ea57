"""COCO's score, and what lies behind it. Knows no model."""
