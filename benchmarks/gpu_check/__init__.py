"""`make gpu-check`: everything that only a machine with a GPU can show, in one command."""
