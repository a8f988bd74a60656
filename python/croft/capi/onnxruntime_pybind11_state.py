"""croft's exceptions, under the names of ONNX Runtime's."""

from croft import errors

Fail = RuntimeException = EngineError = EPFail = ModelLoaded = errors.Error
InvalidArgument = InvalidGraph = InvalidProtobuf = NoModel = errors.InvalidError
NoSuchFile = errors.MissingFileError
NotImplemented = errors.UnsupportedError
