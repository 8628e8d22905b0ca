//! A strict stand-in for Huawei's ACL and aclnn libraries, for testing without an NPU. It computes on the CPU, and
//! reports every misuse of the API that it can detect. `README.md` describes its settings and rules.
//!
//! All simulated devices and objects are in one `State` behind one mutex. Handles and device addresses are integers
//! that are never reused, so a use after free is always detected.

/// Exports C functions under the names `standin_GROUP_NAME`. From these, `ci/dist` generates the toolkit's libraries,
/// which export each group's functions under their real names.
///
/// In `fn name(arguments) = gate(body);`, `body` is a closure over the `State`, and `gate` is the function of the
/// `gate` module that runs it.
macro_rules! export {
    ($group:literal: $(fn $name:ident($($arg:ident: $type:ty),*) $(-> $result:ty)? = $gate:ident($body:expr);)*) => {$(
        /// An ACL or aclnn function, with the C signature that Huawei documents.
        ///
        /// # Safety
        /// Each host pointer must be null or valid for the access that the real function makes. Handles and device
        /// addresses may have any value, because they are validated.
        #[unsafe(export_name = concat!("standin_", $group, "_", stringify!($name)))]
        #[allow(non_snake_case)]
        unsafe extern "C" fn $name($($arg: $type),*) -> export!(@result $($result)?) {
            $crate::gate::$gate(stringify!($name), $body)
        }
    )*};
    (@result) => { i32 };
    (@result $result:ty) => { $result };
}

/// Returns a violation of `$rule` from the enclosing function unless the condition holds. An error code in parentheses
/// after the rule overrides the rule's default code.
macro_rules! require {
    ($condition:expr, $rule:ident $(($code:expr))?, $($text:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::Rule::$rule.broken(format!($($text)+))$(.with_code($code))?);
        }
    };
}

mod control;
mod error;
mod gate;
mod nn;
mod ops;
mod runtime;
mod settings;
mod state;
