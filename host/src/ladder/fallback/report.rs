//! The statistics of a fallback stream: which nodes ran where, and how many bytes were copied.

use std::fmt;

/// Totals since a [fallback stream](crate::Stream::with_fallback) was opened. `Display` gives a few lines for a log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FallbackReport {
    /// How many nodes the accelerator computed.
    pub accelerator_nodes: u64,
    /// The operations that ran on the CPU, in the order first seen.
    pub fell_back: Vec<FellBack>,
    /// Bytes copied from the accelerator for the CPU's nodes.
    pub bytes_to_cpu: u64,
    /// Bytes of the CPU's results copied back for the accelerator's nodes.
    pub bytes_to_accelerator: u64,
    /// The deny-list entries that have matched no node so far, and so may be misspelt.
    pub unmatched_denials: Vec<String>,
}

/// Counts the nodes of one operation that fell back to the CPU for the same reason.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FellBack {
    /// The operation's ggml name, such as `ROPE` or `SILU`.
    pub op: &'static str,
    /// Why the nodes did not run on the accelerator.
    pub reason: FallbackReason,
    /// The number of nodes.
    pub nodes: u64,
}

/// Why a node went to the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FallbackReason {
    /// The accelerator does not support the node.
    Unsupported,
    /// The node's operation is on the deny list.
    Denied,
    /// One of the node's tensors is in memory that the accelerator cannot access.
    OutOfReach,
}

impl FallbackReport {
    /// How many nodes the CPU computed.
    pub fn cpu_nodes(&self) -> u64 {
        self.fell_back.iter().map(|entry| entry.nodes).sum()
    }

    pub(super) fn count(&mut self, op: &'static str, fell_back: Option<FallbackReason>) {
        let Some(reason) = fell_back else { return self.accelerator_nodes += 1 };
        match self.fell_back.iter_mut().find(|entry| (entry.op, entry.reason) == (op, reason)) {
            Some(entry) => entry.nodes += 1,
            None => self.fell_back.push(FellBack { op, reason, nodes: 1 }),
        }
    }
}

impl fmt::Display for FallbackReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Unsupported => "not supported",
            Self::Denied => "on the deny list",
            Self::OutOfReach => "a tensor is out of the accelerator's reach",
        })
    }
}

impl fmt::Display for FallbackReport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} nodes on the accelerator and {} on the CPU; {} bytes copied to the CPU and {} back",
            self.accelerator_nodes,
            self.cpu_nodes(),
            self.bytes_to_cpu,
            self.bytes_to_accelerator
        )?;
        for FellBack { op, reason, nodes } in &self.fell_back {
            write!(formatter, "\n  {op} x{nodes}: {reason}")?;
        }
        self.unmatched_denials.iter().try_for_each(|name| write!(formatter, "\n  denied, but never seen: {name:?}"))
    }
}
