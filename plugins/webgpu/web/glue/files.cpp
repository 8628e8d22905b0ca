// Gives llama.cpp the model's files, which are Blobs outside the heap. The linker sends every fopen here.

#include "files.h"
#include "imports.h"

#include <cerrno>
#include <cstdio>

namespace {

struct open_file {
    int   part;
    off_t size;
    off_t position;
};

// musl takes a short read for the end of the file, but the host hands over one piece at a time.
ssize_t read_file(void * cookie, char * destination, size_t size) {
    auto & file = *static_cast<open_file *>(cookie);
    size_t done = 0;
    while (done < size && file.position < file.size) {
        const int count = host_file_read(file.part, double(file.position), destination + done, size - done);
        if (count <= 0) {
            errno = EIO;
            return -1;
        }
        done += count;
        file.position += count;
    }
    return ssize_t(done);
}

int seek_file(void * cookie, off_t * offset, int whence) {
    auto &      file   = *static_cast<open_file *>(cookie);
    const off_t origin = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? file.position : file.size;
    if (origin + *offset < 0) {
        errno = EINVAL;
        return -1;
    }
    *offset = file.position = origin + *offset;
    return 0;
}

int close_file(void * cookie) {
    delete static_cast<open_file *>(cookie);
    return 0;
}

} // namespace

std::string path_of_part(int part) {
    return "file " + std::to_string(part + 1);
}

extern "C" FILE * __wrap_fopen(const char * path, const char * mode) {
    int number = 0;
    if (sscanf(path, "file %d", &number) != 1) {
        errno = ENOENT;
        return nullptr;
    }
    auto * file = new open_file{number - 1, off_t(host_file_size(number - 1)), 0};
    return fopencookie(file, mode, {read_file, nullptr, seek_file, close_file});
}
