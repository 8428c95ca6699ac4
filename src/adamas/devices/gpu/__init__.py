"""What OpenCL and CUDA devices share: all but the calls to the driver, which a `Runtime` makes."""
