"""Two ranks against one, and a model of step time that projects to more."""
