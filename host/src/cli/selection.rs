//! The options that `check` and `bench` share, and their progress bar.

use crate::check::filter::Filter;
use crate::check::subjects::Choice;
use indicatif::{ProgressBar, ProgressStyle};

#[derive(clap::Args)]
pub struct Selection {
    /// Take this device, such as CPU-haswell, WebGPU0 or gpu; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', conflicts_with = "all_variants")]
    device: Vec<String>,
    /// Take every CPU variant that this machine can run
    #[arg(long)]
    all_variants: bool,
    /// Keep these operations, such as MUL_MAT,ROPE; repeatable
    #[arg(short = 'o', long = "ops", value_name = "OPS")]
    ops: Vec<String>,
    /// Keep the cases whose parameters match this regular expression
    #[arg(short = 'p', long, value_name = "PATTERN")]
    pattern: Option<String>,
}

impl Selection {
    pub fn choice(&self) -> Choice {
        match self.device[..] {
            [] if self.all_variants => Choice::AllVariants,
            [] => Choice::Usual,
            _ => Choice::Devices(self.device.clone()),
        }
    }

    pub fn filter(&self) -> Filter {
        Filter { ops: self.ops.clone(), pattern: self.pattern.clone() }
    }
}

/// A progress bar on standard error, which is hidden unless that is a terminal.
pub fn progress_bar(title: String, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:.bold} [{bar:30}] {pos}/{len} {elapsed} {wide_msg}");
    ProgressBar::new(steps as u64).with_style(style.expect("a valid template").progress_chars("=> ")).with_prefix(title)
}
