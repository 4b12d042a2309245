//! ONNX import and export for tenlift.
