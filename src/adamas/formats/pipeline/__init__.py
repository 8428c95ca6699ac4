"""A fitted pipeline in the form that the exporters need."""
