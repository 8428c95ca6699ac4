"""Deep learning that compiles a network, for its exact shapes, into fused native code."""
