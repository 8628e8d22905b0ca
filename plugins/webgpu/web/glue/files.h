#pragma once

#include <string>

// The path under which llama.cpp can open one file of the model, counting from 0. It appears in its messages.
std::string path_of_part(int part);
