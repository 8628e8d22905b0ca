//! A strict stand-in for Huawei's ACL and aclnn libraries. `README.md` describes its controls and rules.
//!
//! The whole machine is one `State` behind one lock. Handles and device addresses are numbers that are never reused.

/// Exports C functions as `standin_GROUP_NAME`, from which `ci/dist` makes the toolkit's libraries.
///
/// Each body is a closure over the state, run by one of the gates in `gate`.
macro_rules! export {
    ($group:literal: $(fn $name:ident($($arg:ident: $type:ty),*) $(-> $result:ty)? = $gate:ident($body:expr);)*) => {$(
        #[unsafe(export_name = concat!("standin_", $group, "_", stringify!($name)))]
        #[allow(non_snake_case)]
        unsafe extern "C" fn $name($($arg: $type),*) -> export!(@result $($result)?) {
            $crate::gate::$gate(stringify!($name), $body)
        }
    )*};
    (@result) => { i32 };
    (@result $result:ty) => { $result };
}

/// Returns a violation of a rule unless the condition holds. The code is the rule's usual one unless given.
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
