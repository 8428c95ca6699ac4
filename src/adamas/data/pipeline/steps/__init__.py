"""The steps, a file for each family. Each only says which columns it makes from which."""
