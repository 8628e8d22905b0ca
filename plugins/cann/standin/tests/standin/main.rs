//! Tests of the stand-in through its C API, using the libraries that `ci/dist` builds.

mod acl;
mod arithmetic;
mod attention;
mod capture;
mod controls;
mod limits;
mod matmul;
mod runtime;
mod session;
