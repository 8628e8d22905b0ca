// An Emscripten library that defines the functions of imports.h.
addToLibrary({
  host_log: (level, text, size) => Module.host.log(level, HEAPU8.subarray(text, text + size)),
  host_file_size: (part) => Module.host.fileSize(part),
  host_file_read__async: true,
  host_file_read: async (part, offset, destination, size) => {
    const bytes = await Module.host.fileRead(part, offset, size);
    if (!bytes) return -1;
    HEAPU8.set(bytes, destination);
    return bytes.length;
  },
});
