"""The automatic choices behind `adamas train`: a pipeline, a split, a network and a training schedule.

    data = load_training_data(LearningTask(["rows.csv"], target="y"))
    trainer = AutoTrainer(data, seed=0)
    scores = trainer.validation_scores(trainer.fit())

A `task` says what to learn. `analysis` chooses a pipeline for it from the columns' statistics, with `target`,
`roles`, `markers`, `leaks` and `pipelines`. `training_data` splits the `labelled` rows and transforms them,
and `training` fits one of the `networks`. `recipes` has fixed choices for the built-in data sets, and
`resuming` keeps those of a checkpoint that has an earlier format.

Nothing here prints or knows of ranks. What a user should hear goes to the logger `adamas.auto`.
"""
