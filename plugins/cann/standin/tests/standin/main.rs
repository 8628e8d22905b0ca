//! The stand-in as its users see it: through the libraries that `ci/dist` writes.

mod acl;
mod arithmetic;
mod capture;
mod controls;
mod limits;
mod products;
mod runtime;
mod session;
