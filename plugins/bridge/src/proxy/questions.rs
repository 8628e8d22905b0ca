//! Asking the plugin about a node or a tensor. Each distinct question crosses once.

use super::buffer::RemoteType;
use super::plugin::Plugin;
use crate::lock;
use crate::protocol::{Answer, Command, Place, Record, Support};
use crate::translate::{fields, indexed_sources};
use ggml_plugin_sdk::{Error, Result, Tensor, log};
use rustc_hash::FxHashMap;
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// At this many answers, all are forgotten.
const MAX_ANSWERS: usize = 1 << 16;
/// A backend looks at a view's offset only for its alignment.
const LARGEST_ALIGNMENT: usize = 256;
/// How long questions do not try to start a child after that has failed. A scheduler asks thousands in a row.
const RESTART_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Answers {
    known: Mutex<FxHashMap<Vec<usize>, Support>>,
    failed_start: Mutex<Option<Instant>>,
    /// Whether a tensor's size went unanswered since the last allocation.
    lacks_a_size: AtomicBool,
}

impl Answers {
    /// Fails once after an unanswered size. ggml cannot be told of that, and has laid out the tensors of the buffer that
    /// it now asks for without their padding.
    pub fn check_sizes(&self) -> Result<()> {
        if !self.lacks_a_size.swap(false, Ordering::Relaxed) {
            return Ok(());
        }
        // The application's next attempt gets a new try at a child.
        *lock(&self.failed_start) = None;
        Err(Error::failed("the plugin could not be asked how much room its tensors need"))
    }
}

impl Plugin {
    /// What the device of a buffer type says about a node.
    pub fn support(&self, buffer_type: usize, node: Tensor<'_>) -> Support {
        self.answer(buffer_type, node, true).unwrap_or_else(|| {
            // ggml aborts if a node's memory is in a device that declines it. Accepting it makes the graph fail
            // instead.
            let is_supported = std::iter::once(node).chain(node.sources()).any(|it| self.locate(it).is_some());
            Support { is_supported, ..Support::default() }
        })
    }

    /// The room that a tensor needs, with the backend's padding.
    pub fn alloc_size(&self, buffer_type: usize, tensor: Tensor<'_>) -> usize {
        let answer = self.answer(buffer_type, tensor, fields(tensor).op != 0).and_then(|support| {
            // A declined node is only stored here.
            if support.is_supported { Some(support) } else { self.answer(buffer_type, tensor, false) }
        });
        self.answers.lacks_a_size.fetch_or(answer.is_none(), Ordering::Relaxed);
        answer.map_or(0, |support| support.alloc_size)
    }

    /// `None` if no child answers.
    fn answer(&self, buffer_type: usize, tensor: Tensor<'_>, as_node: bool) -> Option<Support> {
        let key = key(buffer_type, tensor, as_node);
        if let Some(support) = lock(&self.answers.known).get(&key) {
            return Some(*support);
        }
        let question = if as_node { self.describe_node(tensor) } else { Some(vec![self.translator.leaf(tensor)]) };
        let ask = |tensors| self.ask(&Command::Ask { buffer_type, tensors }, as_node);
        let mut support = question.map_or(Some(Support::default()), ask)?;
        if support.alloc_size > tensor.byte_len() && !self.may_be_padded(tensor) {
            support = Support::default();
        }
        let mut known = lock(&self.answers.known);
        if known.len() == MAX_ANSWERS {
            known.clear();
        }
        Some(*known.entry(key).or_insert(support))
    }

    fn ask(&self, question: &Command, can_decline: bool) -> Option<Support> {
        if lock(&self.answers.failed_start).is_some_and(|time| time.elapsed() < RESTART_PAUSE) {
            return None;
        }
        self.counters.questions.fetch_add(1, Ordering::Relaxed);
        let pick = |answer| if let Answer::Support(support) = answer { Some(support) } else { None };
        let outcome = self.with_session(|session| session.with(|link| link.call(question, pick)));
        match outcome.inspect_err(|error| log::error!("{}: supports_op failed: {error}", self.description.backend)) {
            Ok(support) => Some(support),
            // The question has killed two children in a row.
            Err(Error::BuffersLost(_)) if can_decline => Some(Support::default()),
            Err(_) => {
                *lock(&self.answers.failed_start) = Some(Instant::now());
                None
            }
        }
    }

    /// The node, followed by its sources and their owners. `None` if the node cannot be translated.
    fn describe_node(&self, node: Tensor<'_>) -> Option<Vec<Record>> {
        let version = &self.description.dialect.version;
        let declined = |why: &&str| log::debug!("{node:?} is declined, since the plugin's ggml {version} {why}");
        let mut records = vec![self.translator.node(node).inspect_err(declined).ok()?];
        self.add_owner(node, 0, &mut records);
        for (position, source) in indexed_sources(node) {
            let index = records.len();
            records[0].sources[position] = Some(index as u32);
            records.push(Record { place: self.kind_of_place(source), ..self.translator.leaf(source) });
            self.add_owner(source, index, &mut records);
        }
        Some(records)
    }

    fn add_owner(&self, tensor: Tensor<'_>, index: usize, records: &mut Vec<Record>) {
        if let Some((owner, offset)) = tensor.view_of() {
            records[index].view_of = Some((records.len() as u32, offset));
            records.push(Record { place: self.kind_of_place(owner), ..self.translator.leaf(owner) });
        }
    }

    /// A backend may accept weights only in one of its buffer types.
    fn kind_of_place(&self, tensor: Tensor<'_>) -> Place {
        let buffer_type = tensor.buffer_type().and_then(|buffer_type| buffer_type.downcast::<RemoteType>());
        match buffer_type.filter(|it| std::ptr::eq(&*it.plugin, self)) {
            Some(buffer_type) => Place::Kind { buffer_type: buffer_type.index, usage: tensor.usage().to_raw() },
            None => Place::Nowhere,
        }
    }

    /// A newer core aborts if a buffer type pads the result of an operation that it does not list.
    fn may_be_padded(&self, tensor: Tensor<'_>) -> bool {
        let op = fields(tensor).op;
        // SAFETY: the function has this signature in every core that has it, and the number is one of the core's.
        let is_listed = unsafe {
            let lists =
                self.core.module().function::<unsafe extern "C" fn(c_int) -> bool>(c"ggml_op_alloc_size_may_expand");
            lists.is_none_or(|lists| lists(op))
        };
        is_listed || self.translator.decode(tensor).is_none() || tensor.geometry().type_info().is_quantized()
    }
}

/// Everything that an answer may depend on. It has no names or addresses, so a model's layers share their answers.
fn key(buffer_type: usize, tensor: Tensor<'_>, as_node: bool) -> Vec<usize> {
    let mut key = Vec::with_capacity(96);
    key.extend([buffer_type, usize::from(as_node), fields(tensor).op as usize]);
    add_to_key(&mut key, tensor);
    if as_node {
        key.extend(fields(tensor).op_params.map(|word| word as usize));
        for (position, source) in indexed_sources(tensor) {
            let place = source.buffer_type().map_or(0, |buffer_type| buffer_type.as_raw().addr());
            key.extend([position, place, source.usage().to_raw() as usize]);
            add_to_key(&mut key, source);
        }
    }
    key
}

fn add_to_key(key: &mut Vec<usize>, tensor: Tensor<'_>) {
    let (owner_bytes, offset) = tensor.view_of().map_or((0, 0), |(owner, offset)| (owner.byte_len(), offset));
    key.extend([tensor.ty().0 as usize, owner_bytes, offset % LARGEST_ALIGNMENT]);
    key.extend(tensor.shape());
    key.extend(tensor.strides());
}
