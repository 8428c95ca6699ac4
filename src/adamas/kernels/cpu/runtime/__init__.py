"""Generators of the native code that runs kernels on the CPU, as opposed to the kernels themselves.

`scheduler` shares a job's tasks among threads, and `plan_task` runs one task of a compiled plan. CPython
calls `run_entry`, `call_entry` and `predict_entry` directly, and `cpython` has what they need for that. The
Python side of each is in `adamas.devices.cpu`.
"""
