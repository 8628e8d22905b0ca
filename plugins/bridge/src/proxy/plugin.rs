//! What the proxy knows about the real plugin, which outlasts any one child.

use super::buffer::{Allocation, RemoteBuffer};
use super::launch::Launch;
use super::questions::Answers;
use super::session::Session;
use super::shared::SharedBuffers;
use crate::lock;
use crate::protocol::Description;
use crate::translate::Translator;
use ggml_plugin_sdk::{Core, Error, Result, Tensor, log};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

pub struct Plugin {
    pub core: &'static Core,
    pub description: Description,
    pub translator: Translator,
    pub counters: Arc<Counters>,
    pub answers: Answers,
    pub shared: SharedBuffers,
    launch: Launch,
    session: Mutex<Arc<Session>>,
}

#[derive(Default)]
pub struct Counters {
    pub children: AtomicU64,
    pub round_trips: AtomicU64,
    pub questions: AtomicU64,
    pub graphs_sent: AtomicU64,
    pub graphs_run: AtomicU64,
    pub bytes_prefetched: AtomicU64,
}

impl Counters {
    pub fn values(&self) -> [(String, u64); 6] {
        [
            ("children", &self.children),
            ("round_trips", &self.round_trips),
            ("questions", &self.questions),
            ("graphs_sent", &self.graphs_sent),
            ("graphs_run", &self.graphs_run),
            ("bytes_prefetched", &self.bytes_prefetched),
        ]
        .map(|(name, counter)| (name.into(), counter.load(Ordering::Relaxed)))
    }
}

impl Plugin {
    pub fn start(core: &'static Core, launch: Launch) -> Result<Self> {
        let counters = Arc::default();
        let (session, description) = Session::start(&launch, &counters)?;
        let translator = Translator::new(core, description.dialect.clone());
        let (answers, shared, session) = (Answers::default(), SharedBuffers::default(), Mutex::new(session));
        Ok(Self { core, description, translator, counters, answers, shared, launch, session })
    }

    /// The current session. If its child is known to have ended, this starts a fresh one.
    fn session(&self) -> Result<Arc<Session>> {
        let mut current = lock(&self.session);
        if current.loss().is_some() {
            let (fresh, description) = Session::start(&self.launch, &self.counters)?;
            let (now, before) = (&description, &self.description);
            if (&now.devices, &now.buffer_types, &now.dialect)
                != (&before.devices, &before.buffer_types, &before.dialect)
            {
                return Err(Error::failed("the plugin has other devices than before its process ended"));
            }
            *current = fresh;
        }
        Ok(current.clone())
    }

    /// Does work that needs nothing from an earlier call. If the child turns out to be dead, a fresh one does it.
    pub fn with_session<T>(&self, mut work: impl FnMut(&Arc<Session>) -> Result<T>) -> Result<T> {
        match work(&self.session()?) {
            Err(loss @ Error::BuffersLost(_)) => {
                log::error!("{}: {loss}", self.description.backend);
                work(&self.session()?)
            }
            outcome => outcome,
        }
    }

    /// The buffer of any bridge in which a tensor lies, and the tensor's offset in it. Of buffers in system memory,
    /// only this plugin's are found.
    pub fn locate(&self, tensor: Tensor<'_>) -> Option<(Arc<Allocation>, usize)> {
        if tensor.address() == 0 {
            return None;
        }
        if tensor.buffer_type().is_none_or(|buffer_type| buffer_type.is_host()) {
            return self.shared.locate(tensor.address(), tensor.byte_len());
        }
        tensor.locate::<RemoteBuffer>().ok().map(|(buffer, offset)| (buffer.allocation.clone(), offset))
    }
}
