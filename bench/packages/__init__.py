"""Packages from PyPI that use ONNX Runtime, on it and on croft. See docs/performance.md."""
