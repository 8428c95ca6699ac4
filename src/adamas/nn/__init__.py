"""Layers, losses, metrics and optimizers, each written in ops."""
