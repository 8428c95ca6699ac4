"""ONNX files: `reader/` imports them, and `writer/` exports them."""

NAN_GUARD = "Adds NaN to the rows whose inputs are not finite, and 0 to the others."
"""The description of the node that ends each output of an exported file. The reader removes such nodes."""
