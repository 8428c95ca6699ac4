"""Tensors on any device, products of arrays in any order, and compiled functions of them."""
