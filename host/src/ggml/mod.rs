//! Safe wrappers for the ggml core (`libggml-base`). Each module uses only the ones listed before it:
//!
//! 1. `boundary` catches C++ exceptions.
//! 2. `runtime` has the handles for backends, devices, buffers, streams and events.
//! 3. `graph` has tensors and graphs, and adds the methods that take them to the runtime's handles.

pub mod boundary;
pub mod graph;
pub mod runtime;
