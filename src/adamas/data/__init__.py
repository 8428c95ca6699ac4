"""Where examples come from: data sets and the readers of their files."""
