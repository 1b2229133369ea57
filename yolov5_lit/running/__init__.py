"""Carries out what a config asks for: one training, one scoring, or many jobs."""
