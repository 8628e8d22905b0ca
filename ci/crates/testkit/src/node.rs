//! Builds graph nodes through ggml's C API, as a C application does.

/// Calls a ggml graph builder: `node!(rig.add(a, b))` calls `ggml_add(rig.context, a, b)`.
///
/// The C signature is inferred from the arguments, so their types must match it exactly: `i64` for sizes and `f32` for
/// floats. `rig` needs a `context` field and a `function` method that looks up a symbol, and the calling crate must
/// depend on the SDK.
#[macro_export]
#[allow(clippy::macro_metavars_in_unsafe, reason = "it stands for a call in the test")]
macro_rules! node {
    ($rig:ident.$builder:ident($($argument:expr),* $(,)?)) => {{
        use ggml_plugin_sdk::abi::sys::ggml_tensor;
        let name = std::ffi::CString::new(concat!("ggml_", stringify!($builder))).unwrap();
        let builder: unsafe extern "C" fn(_, $($crate::node!(@any $argument)),*) -> *mut ggml_tensor =
            $rig.function(&name);
        #[allow(unused_unsafe, reason = "calls nest")]
        unsafe { builder($rig.context, $($argument),*) }
    }};
    (@any $argument:expr) => { _ };
}
