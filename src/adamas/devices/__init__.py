"""Where computations run. A device allocates memory, builds programs and runs them. It knows no layers.

`base` is the interface that every device implements, and `eager` is its optional part for tensors. `choice`
opens a device by name, and `selftest` checks it. The devices are `cpu`, `cuda` and `opencl`, of which the
last two are drivers for the code in `gpu`. They share `cache` for compiled code and `interrupts` for signals.
`launcher` and `placement` tell a process of an MPI job which cores and GPUs are its own.
"""
