"""Scalar kernels for one row at a time, which any C compiler can build for any chip."""
