//! Asks questions about GPU drivers in a probe, which needs no core for that.

use super::child::Child;
use crate::loader::drivers::question::{Answer, Question};
use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

/// Starts a child for the first question, and another after each that killed one.
pub struct DriverProbe {
    helper: Option<PathBuf>,
    timeout: Duration,
    child: RefCell<Option<Child>>,
    printed: RefCell<String>,
}

impl DriverProbe {
    /// Without a helper, no question gets an answer.
    pub fn new(helper: Option<PathBuf>, timeout: Duration) -> Self {
        Self { helper, timeout, child: RefCell::default(), printed: RefCell::default() }
    }

    /// `None` if no child can be started.
    pub fn ask(&self, question: Question) -> Option<Answer> {
        let mut child = self.child.take().or_else(|| Child::for_drivers(self.helper.as_ref()?, self.timeout).ok())?;
        let (answer, printed) = child.ask_driver(question);
        self.printed.replace(printed);
        if !matches!(answer, Answer::Died(_)) {
            self.child.replace(Some(child));
        }
        Some(answer)
    }

    /// What the driver printed during the last question.
    pub fn printed(&self) -> String {
        self.printed.borrow().clone()
    }
}
