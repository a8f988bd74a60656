"""Packages from PyPI that use ONNX Runtime, on it and on croft. See bench/results.md."""
