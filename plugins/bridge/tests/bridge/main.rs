//! The bridge with real releases: upstream's suite, real models, the command, and children that die.

mod command;
mod failures;
mod fidelity;
mod installing;
mod models;
mod releases;
mod rig;
