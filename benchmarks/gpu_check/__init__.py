"""`make gpu-check`: everything that only a machine with a GPU can show, in one command.

`command` runs the `stages` in order and prints the `summary`. Every stage works in child processes, of which
`find_devices` and `profile_kernels` are two, so that a driver's crash fails only that stage.
"""
