"""The scalar kernels of the C export: their target (`frame`), generators (`families`) and `source`."""
