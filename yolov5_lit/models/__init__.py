"""Backbones, necks and heads, and the detector that joins them."""
