// A folder that Optimum or ONNX Runtime GenAI's builder wrote. One ONNX file is the function
// `main`. Of several, each is a function with the file's name, less its ending.
#pragma once

#include "submit/model_file.h"

// Whether the path is a folder that holds ONNX files.
bool onnx_folder_is_one(const char *path);
// Takes the place of model_parse.
Status onnx_folder_parse(ModelFile *file, const char *folder, Error *error);
