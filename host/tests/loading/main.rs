//! The loader and the command, against real releases and one configurable fake plugin.

mod command;
mod dependencies;
mod faults;
mod files;
mod library;
mod proof;
mod ranking;
mod releases;
mod search;
mod selection;
mod support;
