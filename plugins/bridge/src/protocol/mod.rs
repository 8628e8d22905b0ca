//! The messages between the proxy and the child.
//!
//! The proxy collects [`Command`]s and their data in a slot of the [window](window::Window), and sends their length
//! over the channel. The child runs that batch in order, and sends one [`Reply`] over the channel, after its length.
//! Each side copies a message out of the other's reach before it checks it, and ends the child on a bad one.

mod description;
pub mod fuzzing;
mod record;
pub mod window;

pub use description::{BufferTypeInfo, Description, DeviceInfo, Dialect, Storage, TypeInfo};
pub use record::{Place, Record};

use serde::{Deserialize, Serialize};
use std::ops::Range;

/// Increased whenever a message or the window's layout changes.
pub const VERSION: u32 = 1;

/// The most tensors in one graph, and in all the graphs that a stream keeps in the child.
pub const MAX_TENSORS: usize = 1 << 19;
/// The most graphs that a stream keeps in the child.
pub const MAX_GRAPHS: usize = 1024;
pub const MAX_REPLY_BYTES: usize = 4 << 20;
/// The limit on a name, a description or a line of the log.
pub const MAX_TEXT_BYTES: usize = 4096;
/// The most lines of the log in one reply.
pub const MAX_LOG_LINES: usize = 256;

/// The outcome of checking a message, or of acting on it. An error says what was wrong.
pub type Checked<T = ()> = Result<T, String>;

pub fn require(holds: bool, fault: &str) -> Checked {
    if holds { Ok(()) } else { Err(fault.into()) }
}

/// Names a buffer, a stream or a graph. The proxy chooses the numbers, so that it need not wait for them.
pub type Id = u64;

/// A range of a tensor's bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// The tensor, followed by its owner if it is a view.
    pub tensors: Vec<Record>,
    pub offset: usize,
    pub len: usize,
}

/// One piece of a transfer. The pieces of a span come in order, with no other command between them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub span: Span,
    /// Where the piece starts in the span.
    pub start: usize,
    /// Where its bytes are in the slot's data.
    pub data: Range<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Answered with [`Answer::Memory`].
    Memory {
        device: usize,
    },
    /// Asks about the first tensor, were it in this buffer type. Answered with [`Answer::Support`].
    Ask {
        buffer_type: usize,
        tensors: Vec<Record>,
    },

    /// Answered with [`Answer::Succeeded`]. For [`Storage::System`], the memory follows the batch on the channel.
    Allocate {
        buffer: Id,
        buffer_type: usize,
        size: usize,
    },
    Free {
        buffer: Id,
    },
    SetUsage {
        buffer: Id,
        usage: i32,
    },
    Reset {
        buffer: Id,
    },
    Clear {
        buffer: Id,
        value: u8,
    },
    Fill {
        span: Span,
        value: u8,
    },
    Write(Piece),
    Read(Piece),
    Copy {
        source: Span,
        target: Span,
    },

    /// Answered with [`Answer::Succeeded`].
    Open {
        stream: Id,
        device: usize,
        params: Option<String>,
    },
    Close {
        stream: Id,
    },
    SetThreads {
        stream: Id,
        count: u16,
    },

    /// Adds to the tensors of the next `Define` or `Optimize`.
    Tensors(Vec<Record>),
    /// Keeps a graph of the tensors sent so far, in place of any graph with this number.
    Define {
        stream: Id,
        graph: Id,
        nodes: Vec<u32>,
    },
    ForgetGraphs {
        stream: Id,
    },
    /// Answered with [`Answer::Status`]. The graph has finished by the time of the reply.
    Compute {
        stream: Id,
        graph: Id,
    },
    /// Answered with [`Answer::Order`].
    Optimize {
        stream: Id,
        nodes: Vec<u32>,
    },
}

impl Command {
    pub fn decode_batch(mut bytes: &[u8]) -> impl Iterator<Item = Checked<Self>> {
        std::iter::from_fn(move || {
            let decoded = (!bytes.is_empty()).then(|| postcard::take_from_bytes(bytes))?;
            bytes = decoded.as_ref().map_or(&[], |(_, rest)| rest);
            Some(decoded.map(|(command, _)| command).map_err(|error| format!("a command cannot be read: {error}")))
        })
    }

    /// Checks all that does not depend on which buffers and streams exist.
    pub fn check(&self, plugin: &Description) -> Checked {
        let dialect = &plugin.dialect;
        let device = |index: &usize| require(*index < plugin.devices.len(), "there is no such device");
        let buffer_type = |index: &usize| require(*index < plugin.buffer_types.len(), "there is no such buffer type");
        match self {
            Self::Memory { device: index } => device(index),
            Self::Ask { buffer_type: index, tensors } => {
                require(!tensors.is_empty(), "a question has no tensor")?;
                buffer_type(index).and(Record::check_all(tensors, dialect))
            }
            Self::Allocate { buffer_type: index, size, .. } => {
                buffer_type(index).and(require(*size > 0, "a buffer is empty"))
            }
            Self::SetUsage { usage, .. } => require((0..=2).contains(usage), "there is no such usage"),
            Self::Fill { span, .. } => span.check(dialect),
            Self::Write(piece) | Self::Read(piece) => piece.check(dialect),
            Self::Copy { source, target } => {
                source.check(dialect).and(target.check(dialect))?;
                require(source.tensors[0].geometry() == target.tensors[0].geometry(), "a copy changes the layout")
            }
            Self::Open { device: index, params, .. } => device(index).and(check_text(params.as_deref().unwrap_or(""))),
            Self::SetThreads { count, .. } => require((1..=512).contains(count), "the thread count is out of range"),
            Self::Define { nodes, .. } | Self::Optimize { nodes, .. } => {
                require(nodes.len() <= MAX_TENSORS, "a graph has too many nodes")
            }
            // A graph's tensors are checked together, once all have arrived.
            Self::Tensors(_) | Self::Compute { .. } | Self::ForgetGraphs { .. } | Self::Close { .. } => Ok(()),
            Self::Free { .. } | Self::Reset { .. } | Self::Clear { .. } => Ok(()),
        }
    }
}

impl Span {
    fn check(&self, dialect: &Dialect) -> Checked {
        require((1..=2).contains(&self.tensors.len()), "a transfer has the wrong number of tensors")?;
        Record::check_all(&self.tensors, dialect)?;
        let is_data = |record: &Record| record.is_leaf() && matches!(record.place, Place::At { .. });
        require(self.tensors.iter().all(is_data), "a transfer's tensor is not plain data in a buffer")?;
        require(fits(self.offset, self.len, self.tensors[0].byte_len(dialect)?), "a transfer is outside its tensor")
    }
}

impl Piece {
    fn check(&self, dialect: &Dialect) -> Checked {
        self.span.check(dialect)?;
        require(!self.data.is_empty() && self.data.end <= window::DATA_BYTES, "a piece is outside its slot")?;
        require(fits(self.start, self.data.len(), self.span.len), "a piece is outside its transfer")
    }
}

/// Whether `len` bytes at `offset` lie within `size` bytes.
pub fn fits(offset: usize, len: usize, size: usize) -> bool {
    offset.checked_add(len).is_some_and(|end| end <= size)
}

fn check_text(text: &str) -> Checked {
    require(text.len() <= MAX_TEXT_BYTES, "a text is too long")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Support {
    pub is_supported: bool,
    pub is_worth_offloading: bool,
    /// The room that the tensor needs, with the backend's padding. 0 if it is not supported.
    pub alloc_size: usize,
}

/// What the plugin's `graph_optimize` did, in indices of the graph's tensors.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub nodes: Vec<u32>,
    /// Each tensor that must stay allocated, with the node until which it must.
    pub keep_alive: Vec<(u32, u32)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    /// Sent unasked, once the plugin has started.
    Ready(Box<Description>),
    Memory {
        free: usize,
        total: usize,
    },
    Support(Support),
    Succeeded(bool),
    Status(i32),
    Order(Order),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// What the plugin has logged meanwhile, with ggml's level of each line.
    pub log: Vec<(i32, String)>,
    /// A batch has at most one command that is answered.
    pub answer: Option<Answer>,
}

impl Reply {
    pub fn decode(bytes: &[u8]) -> Checked<Self> {
        let (reply, rest) = postcard::take_from_bytes::<Self>(bytes).map_err(|error| error.to_string())?;
        require(rest.is_empty(), "bytes follow its end")?;
        require(reply.log.len() <= MAX_LOG_LINES, "its log is too long")?;
        reply.log.iter().try_for_each(|(_, line)| check_text(line))?;
        match &reply.answer {
            Some(Answer::Ready(description)) => description.check()?,
            Some(Answer::Support(support)) => require(support.alloc_size <= record::MAX_BYTES, "a size is too large")?,
            _ => {}
        }
        Ok(reply)
    }
}

pub fn encode_into(message: &impl Serialize, bytes: &mut Vec<u8>) {
    postcard::to_io(message, bytes).expect("every sequence in a message has a known length");
}
