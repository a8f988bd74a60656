"""The programs that are measured, written in JAX."""
