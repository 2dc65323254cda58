"""Devices behind one contract. The only package that touches PyOpenCL or CuPy, on first use."""
