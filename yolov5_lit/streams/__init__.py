"""Prediction over files and streams: reading them, and writing what was found."""
