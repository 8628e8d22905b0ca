//! How far a plugin's examination has come, and what it has found.

use super::Survey;
use crate::verdict::Refusal;
use serde::{Deserialize, Serialize};
use std::fmt;

/// What a plugin is being asked to do. If it crashes or hangs, the verdict names this stage.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    Open,
    Score,
    Init,
    Devices,
    Stream,
    /// `suspect` is the release that the plugin likely belongs to if this operation fails.
    Proof {
        operation: String,
        suspect: Option<String>,
    },
    CleanUp,
}

impl fmt::Display for Stage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Open => "while being loaded (in a constructor)",
            Self::Score => "in ggml_backend_score",
            Self::Init => "in ggml_backend_init",
            Self::Devices => "while listing its devices",
            Self::Stream => "while opening a stream (init_backend) and a buffer",
            Self::Proof { operation, .. } => return write!(formatter, "while asked to compute {operation}"),
            Self::CleanUp => "while freeing a stream",
        })
    }
}

/// The device that is being examined, which takes the blame for a failure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CurrentDevice {
    pub index: usize,
    /// How many the plugin has, dropped ones included.
    pub count: usize,
    pub name: Option<String>,
}

/// A device that failed, of a plugin whose others passed.
#[derive(Clone, Debug)]
pub struct DroppedDevice {
    pub index: usize,
    pub name: String,
    pub stage: Stage,
    pub refusal: Refusal,
    pub printed: String,
}

/// One step of progress. A probe sends each as it happens, so that a crash loses none of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    Stage(Stage),
    Device(Option<CurrentDevice>),
    Score(Option<i32>),
    ApiVersion(i32),
    Survey(Box<Survey>),
    Proved(String),
}

/// Receives the events of an examination.
pub type Observer<'a> = &'a mut dyn FnMut(Event);

/// What is known about a plugin so far, accumulated from the events.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub stage: Stage,
    pub device: Option<CurrentDevice>,
    pub dropped: Vec<DroppedDevice>,
    pub score: Option<i32>,
    pub api_version: Option<i32>,
    pub survey: Option<Survey>,
    pub proved: Vec<String>,
    pub probed: bool,
    pub printed: String,
}

impl Findings {
    pub fn note(&mut self, event: Event) {
        match event {
            Event::Stage(stage) => self.stage = stage,
            Event::Device(device) => self.device = device,
            Event::Score(score) => self.score = score,
            Event::ApiVersion(version) => self.api_version = Some(version),
            Event::Survey(survey) => self.survey = Some(*survey),
            Event::Proved(operation) if self.proved.contains(&operation) => {}
            Event::Proved(operation) => self.proved.push(operation),
        }
    }
}
