"""Running a trained model: predicting, evaluating and stepping through a sequence."""
