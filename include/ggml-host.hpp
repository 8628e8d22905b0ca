// C++17 RAII wrappers for ggml-host.h. A call that fails throws ggml::host::error.
//
//     auto ready = ggml::host::init_backend();
//     ggml_backend_graph_compute(ready.backend.get(), graph);

#ifndef GGML_HOST_HPP
#define GGML_HOST_HPP

#include "ggml-backend.h"
#include "ggml-host.h"

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace ggml::host {

class error : public std::runtime_error {
public:
    explicit error(const ggml_host_error *cause)
        : std::runtime_error(ggml_host_error_message(cause)), kind_(ggml_host_error_get_kind(cause)) {}

    ggml_host_error_kind kind() const noexcept { return kind_; }

private:
    ggml_host_error_kind kind_;
};

namespace detail {

struct deleter {
    void operator()(char *string) const noexcept { ggml_host_string_free(string); }
    void operator()(ggml_backend *backend) const noexcept { ggml_backend_free(backend); }
    void operator()(ggml_backend_buffer *buffer) const noexcept { ggml_backend_buffer_free(buffer); }
    void operator()(ggml_host *host) const noexcept { ggml_host_free(host); }
    void operator()(ggml_host_error *error) const noexcept { ggml_host_error_free(error); }
    void operator()(ggml_host_fallback_report *report) const noexcept { ggml_host_fallback_report_free(report); }
    void operator()(ggml_host_report *report) const noexcept { ggml_host_report_free(report); }
};

template <class T> using owned = std::unique_ptr<T, deleter>;

// Calls a C function whose last parameter is `ggml_host_error **`, and throws if it fails.
template <class Function, class... Arguments> auto checked(Function function, Arguments... arguments) {
    ggml_host_error *cause = nullptr;
    auto result = function(arguments..., &cause);
    if (cause) throw error(owned<ggml_host_error>(cause).get());
    return result;
}

template <class Function> auto all(Function function, const ggml_host_report *report) {
    std::vector<decltype(function(report, 0))> entries;
    while (auto entry = function(report, entries.size())) entries.push_back(entry);
    return entries;
}

inline std::optional<ggml_type> type(int raw) {
    return raw == GGML_HOST_TYPE_NONE ? std::nullopt : std::optional(static_cast<ggml_type>(raw));
}

} // namespace detail

using backend_ptr = detail::owned<ggml_backend>;
using buffer_ptr = detail::owned<ggml_backend_buffer>;
using fallback_report_ptr = detail::owned<ggml_host_fallback_report>;

// The C option structs, zero-initialized to their defaults and with struct_size set.
struct load_options : ggml_host_load_options {
    load_options() : ggml_host_load_options() { struct_size = sizeof(ggml_host_load_options); }
};

struct ladder_options : ggml_host_ladder_options {
    ladder_options() : ggml_host_ladder_options() { struct_size = sizeof(ggml_host_ladder_options); }
};

// An initialized backend, and one line that says which device was chosen and why.
struct ready {
    backend_ptr backend;
    std::string summary;
};

// Owns a ggml_host_report. The accessors return pointers into the report, so they are deleted for temporaries.
class report {
public:
    explicit report(const ggml_host *host) : raw_(ggml_host_report_new(host)) {}

    const ggml_host_core_info *core() const & { return ggml_host_report_core(raw_.get()); }
    auto plugins() const & { return detail::all(ggml_host_report_plugin, raw_.get()); }
    auto devices() const & { return detail::all(ggml_host_report_device, raw_.get()); }
    auto places() const & { return detail::all(ggml_host_report_place, raw_.get()); }
    auto warnings() const & { return detail::all(ggml_host_report_warning, raw_.get()); }
    std::string json() const { return ggml_host_report_json(raw_.get()); }

    void core() const && = delete;
    void plugins() const && = delete;
    void devices() const && = delete;
    void places() const && = delete;
    void warnings() const && = delete;

private:
    detail::owned<ggml_host_report> raw_;
};

// Wraps a ggml_host: either a new, independent host or the process-wide one.
class registry {
public:
    registry() : raw_(ggml_host_new()) {}

    // The process-wide host, which backs ggml's registry functions such as ggml_backend_dev_count.
    static registry shared() { return registry(nullptr); }

    ggml_host *get() const noexcept { return raw_.get(); }

    void load(const load_options &options = {}) { detail::checked(ggml_host_load, get(), &options); }
    void add(ggml_backend_reg_t reg) { detail::checked(ggml_host_register, get(), reg); }
    bool unload(ggml_backend_reg_t reg) { return ggml_host_unload(get(), reg); }
    host::report report() const { return host::report(get()); }

    // All devices, best first.
    std::vector<ggml_backend_dev_t> devices() const {
        std::vector<ggml_backend_dev_t> devices;
        while (auto device = ggml_host_device_get(get(), devices.size())) devices.push_back(device);
        return devices;
    }

    ggml_backend_dev_t select(const std::string &wanted = "best") const {
        return detail::checked(ggml_host_select, get(), wanted.c_str());
    }

    ready init_backend(const ladder_options &options = {}) {
        char *summary = nullptr;
        backend_ptr backend(detail::checked(ggml_host_init_backend, get(), &options, &summary));
        return {std::move(backend), detail::owned<char>(summary).get()};
    }

private:
    explicit registry(std::nullptr_t) {}

    detail::owned<ggml_host> raw_;
};

// Initializes a backend on the first device that works: the user's choice, the application's choice, the best
// accelerator, then the CPU.
inline ready init_backend(const ladder_options &options = {}) { return registry::shared().init_backend(options); }

inline backend_ptr init_fallback(ggml_backend_dev_t accelerator, ggml_backend_dev_t cpu,
                                 std::vector<const char *> deny = {}, int n_threads = 0) {
    deny.push_back(nullptr);
    return backend_ptr(detail::checked(ggml_host_init_fallback, accelerator, cpu, deny.data(), n_threads));
}

// The statistics of a fallback backend, or an empty pointer for any other backend.
inline fallback_report_ptr fallback_report(ggml_backend_t backend) {
    return fallback_report_ptr(ggml_host_fallback_report_new(backend));
}

inline buffer_ptr alloc_weights(ggml_context *context, ggml_backend_t backend) {
    return buffer_ptr(detail::checked(ggml_host_alloc_weights, context, backend));
}

inline int make_names_unique(ggml_cgraph *graph) { return detail::checked(ggml_host_make_names_unique, graph); }

inline std::optional<ggml_type> best_weight_type(ggml_backend_dev_t device) {
    return detail::type(detail::checked(ggml_host_best_weight_type, device));
}

inline std::optional<ggml_type> flash_attention_type(ggml_backend_dev_t device, size_t head_size) {
    return detail::type(detail::checked(ggml_host_flash_attention_type, device, head_size));
}

} // namespace ggml::host

#endif // GGML_HOST_HPP
