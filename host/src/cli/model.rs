//! The section that `--model` adds to `ggml-host doctor`.

use super::output::{BAD, DIM, GOOD, PLAIN, WARNING, heading};
use super::table::{Table, cell, styled};
use crate::app::model::{KvCache, Model, ModelReport, TypeShare};
use crate::text::escape;
use crate::{Host, Report};
use bytesize::ByteSize;
use std::path::Path;

pub fn examine(path: &Path, host: &Host, report: &Report) -> Result<ModelReport, Box<dyn std::error::Error>> {
    let core = host.core()?;
    Ok(Model::read(path, core)?.report(core, &report.devices)?)
}

pub fn describe(model: &ModelReport) -> String {
    let size = |bytes: u64| ByteSize(bytes).display().iec();
    let list = |shares: &[TypeShare]| {
        let parts: Vec<_> = shares.iter().map(|share| format!("{} ({})", share.name, size(share.bytes))).collect();
        if parts.is_empty() { "-".into() } else { parts.join(", ") }
    };
    let mut table = Table::indented(2);
    table.header(&["Device", "Multiplies", "Fits its memory", "Longest context", "Cannot multiply"]);
    for device in &model.devices {
        let style = if device.unsupported.is_empty() {
            GOOD
        } else if device.share < 0.5 {
            BAD
        } else {
            WARNING
        };
        let free = size(device.memory_free as u64);
        table.row([
            cell(&device.device),
            // Rounded down, so that 100% appears only if every matrix is supported.
            styled(format_args!("{:.1}%", (device.share * 1000.0).floor() / 10.0), style),
            match device.fits {
                Some(true) => styled(format_args!("yes, {free} free"), PLAIN),
                Some(false) => styled(format_args!("no, {free} free"), BAD),
                None => styled("it reports none", DIM),
            },
            cell(device.longest_context.map_or("-".into(), |tokens| tokens.to_string())),
            cell(list(&device.unsupported)),
        ]);
    }
    let (path, tensors, bytes, matrices) =
        (escape(&model.path), model.tensors, size(model.bytes), list(&model.matrices));
    let KvCache { tokens, bytes: cache } = model.kv_cache;
    let cache = if cache == 0 { String::new() } else { format!("\n  KV cache: {} for {tokens} tokens", size(cache)) };
    let verdict = match &model.refusal {
        Some(refusal) => format!("  {BAD}{}{BAD:#}", escape(refusal)),
        None => table.to_string(),
    };
    format!("{}\n  {path}\n  {tensors} tensors, {bytes}; matrices: {matrices}{cache}\n\n{verdict}", heading("Model"))
}
