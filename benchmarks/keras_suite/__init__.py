"""Run Keras's own tests on the Adamas back end and on JAX, and compare the results. See `command`."""
