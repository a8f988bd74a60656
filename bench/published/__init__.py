"""The suite `published`: ONNX files as their makers publish or export them."""
