//! Building graphs as a C application does.

/// Calls one of the core's builders, whose signature is that of the arguments. Sizes are `i64`, and floats `f32`.
///
/// The rig has a `context` and a `function` that looks a name up, and the test depends on the SDK.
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
