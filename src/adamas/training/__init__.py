"""Running a network on data: fitting, evaluating and predicting."""
