"""From a Hydra config to objects and finished runs."""
