//! The messages between the host and a probe. Each is a 4-byte little-endian length, followed by that much JSON.

use crate::limits::MESSAGE_BYTES;
use crate::loader::drivers::question::{Answer, Question};
use crate::loader::examine::{Event, OpenPlan};
use crate::verdict::Refusal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Increased whenever a message changes. The framing and [`Reply::Hello`] never change, so a mismatch can be reported.
pub const PROTOCOL: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Opens the core, before any plugin.
    Core(OpenPlan),
    Score(OpenPlan),
    /// Has an idle child quantize the proof's weights ahead of time. There is no reply.
    Prepare,
    /// Scores, starts and proves a plugin. Always the last request.
    Prove(OpenPlan),
    /// Asks about a GPU driver. This needs no core.
    Driver(Question),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// The handshake, sent unasked.
    Hello {
        protocol: u32,
    },
    Event(Event),
    /// Ends the answer to [`Request::Core`], with the core's version.
    Core(Result<String, String>),
    /// The answer to [`Request::Driver`].
    Driver(Answer),
    /// Ends the answer to any other request.
    Done(Result<(), Refusal>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Garbled {
    #[error("a message of {0} bytes is over the limit of {MESSAGE_BYTES}")]
    TooLarge(usize),
    #[error("a message cannot be read")]
    Malformed,
}

pub fn encode(message: &impl Serialize) -> Result<Vec<u8>, Garbled> {
    let body = serde_json::to_vec(message).map_err(|_| Garbled::Malformed)?;
    if body.len() > MESSAGE_BYTES {
        return Err(Garbled::TooLarge(body.len()));
    }
    Ok([&(body.len() as u32).to_le_bytes(), body.as_slice()].concat())
}

/// Reassembles messages from bytes that arrive in pieces of any size.
#[derive(Default)]
pub struct Inbox(Vec<u8>);

impl Inbox {
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// The next message, once all of it has arrived.
    pub fn pop<M: DeserializeOwned>(&mut self) -> Result<Option<M>, Garbled> {
        let Some((length, rest)) = self.0.split_first_chunk() else { return Ok(None) };
        let length = u32::from_le_bytes(*length) as usize;
        if length > MESSAGE_BYTES {
            return Err(Garbled::TooLarge(length));
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        let message = serde_json::from_slice(body).map_err(|_| Garbled::Malformed)?;
        self.0.drain(..4 + length);
        Ok(Some(message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verdict::Remedy;
    use proptest::prelude::*;

    fn reply() -> impl Strategy<Value = Reply> {
        prop_oneof![
            any::<u32>().prop_map(|protocol| Reply::Hello { protocol }),
            any::<Option<i32>>().prop_map(|score| Reply::Event(Event::Score(score))),
            "(?s).*".prop_map(|text| Reply::Event(Event::Proved(text))),
            any::<Result<String, String>>().prop_map(Reply::Core),
            "(?s).*".prop_map(|reason| Reply::Done(Err(Refusal::broken(reason, Remedy::Reinstall)))),
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn messages_arrive_whole_and_in_order_however_the_bytes_are_cut(
            sent in prop::collection::vec(reply(), 0..8),
            piece in 1..40_usize,
        ) {
            let bytes: Vec<_> = sent.iter().flat_map(|reply| encode(reply).unwrap()).collect();
            let (mut inbox, mut received) = (Inbox::default(), Vec::<Reply>::new());
            for piece in bytes.chunks(piece) {
                inbox.push(piece);
                received.extend(std::iter::from_fn(|| inbox.pop().unwrap()));
            }
            prop_assert_eq!(received, sent);
        }

        #[test]
        fn a_path_crosses_whatever_its_bytes(path: Vec<u8>, links_core: bool) {
            #[cfg(target_os = "linux")]
            let path = std::os::unix::ffi::OsStringExt::from_vec(path);
            #[cfg(windows)]
            let path = String::from_utf8_lossy(&path).into_owned().into();
            let sent = Request::Prove(OpenPlan { path, links_core, ..OpenPlan::default() });
            let mut inbox = Inbox::default();
            inbox.push(&encode(&sent).unwrap());
            prop_assert_eq!(inbox.pop(), Ok(Some(sent)));
        }

        #[test]
        fn a_message_over_the_limit_is_refused_from_its_length_alone(length in MESSAGE_BYTES as u32 + 1..) {
            let mut inbox = Inbox::default();
            inbox.push(&length.to_le_bytes());
            prop_assert_eq!(inbox.pop::<Reply>(), Err(Garbled::TooLarge(length as usize)));
        }
    }
}
