"""Loops over time.

`cells` has the composite ops of the recurrent layers. Each expands to a scan, which `scans` defines and
`gradients` differentiates.
"""
