#include <exception>

// Runs `body`. If it throws, `report` gets the exception's text, or NULL where it has none.
extern "C" void ggml_host_boundary_catch(void (*body)(void *), void *body_data,
                                         void (*report)(void *, const char *), void *report_data) {
    try {
        body(body_data);
    } catch (const std::exception &exception) {
        report(report_data, exception.what());
    } catch (const char *text) {
        report(report_data, text);
    } catch (...) {
        // A Rust panic or a thread's cancellation is not C++'s, and stopping it aborts the process.
        if (!std::current_exception()) {
            throw;
        }
        report(report_data, nullptr);
    }
}
