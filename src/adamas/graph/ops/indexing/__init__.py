"""The ops that read, write, sort or make indices. `checks` has the rules for bad ones."""
