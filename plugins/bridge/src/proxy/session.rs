//! One child's life. Every buffer and stream belongs to a session, and is lost with it.

use super::launch::Launch;
use super::link::Link;
use super::plugin::Counters;
use crate::lock;
use crate::protocol::{Checked, Command, Description, Id};
use ggml_plugin_sdk::{Error, Result, log};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

pub struct Session {
    /// `None` once the child has ended.
    link: Mutex<Option<Link>>,
    /// Why it has ended.
    loss: OnceLock<String>,
    /// The plugin's file name, for messages.
    name: String,
    /// The process that started the child.
    owner: u32,
    last_id: AtomicU64,
}

impl Session {
    pub fn start(launch: &Launch, counters: &Arc<Counters>) -> Result<(Arc<Self>, Description)> {
        let name = launch.plugin.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let unstarted = |error| Error::Failed(format!("cannot start the process that isolates {name}: {error}"));
        let link = Mutex::new(Some(Link::spawn(launch, counters.clone()).map_err(unstarted)?));
        counters.children.fetch_add(1, Ordering::Relaxed);
        let session = Self { link, loss: OnceLock::new(), name, owner: std::process::id(), last_id: AtomicU64::new(0) };
        let description =
            session.with(Link::handshake).map_err(|_| Error::failed(session.loss().unwrap_or_default()))?;
        Ok((Arc::new(session), description))
    }

    pub fn new_id(&self) -> Id {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Why the child is known to have ended. One that dies while it is idle is noticed only at the next wait.
    pub fn loss(&self) -> Option<&str> {
        self.loss.get().map(String::as_str)
    }

    /// Fails if the child is known to have ended.
    pub fn check(&self) -> Result<()> {
        self.loss().map_or(Ok(()), |loss| Err(Error::BuffersLost(loss.into())))
    }

    /// Frees something in the child, and waits, so that the device's memory is free when the application goes on.
    pub fn release(&self, command: &Command) {
        if self.loss().is_none()
            && let Err(loss) = self.with(|link| link.push(command).and_then(|()| link.drain()))
        {
            log::error!("{loss}");
        }
    }

    /// Talks to the child, with no other thread in between. A failure ends the child.
    pub fn with<T>(&self, talk: impl FnOnce(&mut Link) -> Checked<T>) -> Result<T> {
        // The forked copy shares the channel with the original, so it must neither use nor end the child.
        if std::process::id() != self.owner {
            self.loss.get_or_init(|| format!("the application has forked since it started {}", self.name));
        }
        self.check()?;
        let mut link = lock(&self.link);
        let fault = match link.as_mut().map(talk) {
            Some(Ok(value)) => return Ok(value),
            Some(Err(fault)) => fault,
            None => String::new(),
        };
        let loss = self.loss.get_or_init(|| {
            let last_words = link.take().map(Link::end).filter(|words| !words.is_empty());
            let last_words = last_words.map(|words| format!("; it printed: {words}")).unwrap_or_default();
            format!("the process that isolates {} {fault}{last_words}", self.name)
        });
        Err(Error::BuffersLost(loss.clone()))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if std::process::id() != self.owner {
            std::mem::forget(self.link.get_mut().ok().and_then(Option::take));
        }
    }
}
