"""The op set: values, shape rules, gradients and a reference interpreter."""
