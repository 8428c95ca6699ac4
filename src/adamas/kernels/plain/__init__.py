"""The scalar kernels of the C export. `frame` has their target, `families` their generators, and `source`
renders a plan.
"""
