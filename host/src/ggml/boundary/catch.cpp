#include <exception>

// Runs `body`. If it throws, calls `report` with the exception's message, or with NULL if there is no message.
extern "C" void ggml_host_boundary_catch(void (*body)(void *), void *body_data,
                                         void (*report)(void *, const char *), void *report_data) {
    try {
        body(body_data);
    } catch (const std::exception &exception) {
        report(report_data, exception.what());
    } catch (const char *text) {
        report(report_data, text);
    } catch (...) {
        // current_exception() is null for foreign unwinding, such as a Rust panic or thread cancellation. Swallowing
        // either would abort the process, so rethrow.
        if (!std::current_exception()) {
            throw;
        }
        report(report_data, nullptr);
    }
}
