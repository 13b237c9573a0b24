"""Files in and out: tables, LIBSVM data and models, our model file, ONNX."""
