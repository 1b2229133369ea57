"""Pictures of data, predictions and results."""
