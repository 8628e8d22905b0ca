//! The fuzz targets for the two directions of the protocol. No part of the API.
//!
//! A target panics when a check does or breaks a promise, and otherwise says whether the input was accepted.

use super::{Answer, BufferTypeInfo, Command, Description, DeviceInfo, Dialect, Piece, Record, Reply};
use super::{Storage, TypeInfo, encode_into, window};

/// A batch of commands, as the child receives it.
pub fn commands(data: &[u8]) -> bool {
    let plugin = sample_plugin();
    let accept = |command: Command| {
        command.check(&plugin)?;
        match command {
            Command::Write(Piece { span, start, data }) | Command::Read(Piece { span, start, data }) => {
                let end = span.offset as u128 + start as u128 + data.len() as u128;
                assert!(data.end <= window::DATA_BYTES && end <= span.tensors[0].byte_len(&plugin.dialect)? as u128);
            }
            Command::Tensors(records) => {
                Record::check_all(&records, &plugin.dialect)?;
                assert!(records.iter().flat_map(|it| it.sources).flatten().all(|it| (it as usize) < records.len()));
            }
            _ => {}
        }
        Ok::<_, String>(())
    };
    Command::decode_batch(data).all(|command| command.and_then(accept).is_ok())
}

/// A reply, as the proxy receives it.
pub fn reply(data: &[u8]) -> bool {
    let Ok(reply) = Reply::decode(data) else { return false };
    if let Some(Answer::Ready(plugin)) = &reply.answer {
        assert!(plugin.devices.iter().all(|device| plugin.buffer_types[device.buffer_type].alignment > 0));
    }
    let mut again = Vec::new();
    encode_into(&reply, &mut again);
    assert_eq!(Reply::decode(&again), Ok(reply));
    true
}

fn sample_plugin() -> Description {
    let ty = |name: &str, block_len, block_bytes| TypeInfo { name: name.into(), block_len, block_bytes };
    let dialect = Dialect {
        operations: ["NONE", "UNARY", "CUSTOM"].map(String::from).into(),
        unary_functions: vec!["ABS".into()],
        types: vec![ty("f32", 1, 4), ty("retired", 0, 0), ty("q8_0", 32, 34)],
        ..Dialect::default()
    };
    let memory =
        BufferTypeInfo { name: "GPU0".into(), device: 0, alignment: 64, max_size: 1, storage: Storage::Linear };
    Description { devices: vec![DeviceInfo::default()], buffer_types: vec![memory], dialect, ..Description::default() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Place, Span};

    fn bytes_of(message: &impl serde::Serialize) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode_into(message, &mut bytes);
        bytes
    }

    fn leaf() -> Record {
        Record {
            shape: [4, 2, 1, 1],
            strides: [4, 16, 32, 32],
            place: Place::At { buffer: 1, offset: 0 },
            ..Record::default()
        }
    }

    #[test]
    fn a_transfer_must_stay_inside_its_tensor_and_its_slot() {
        let is_accepted = |offset, len, start, data| {
            commands(&bytes_of(&Command::Write(Piece {
                span: Span { tensors: vec![leaf()], offset, len },
                start,
                data,
            })))
        };
        assert!(is_accepted(8, 24, 4, 0..20));
        assert!(!is_accepted(9, 24, 4, 0..20) && !is_accepted(usize::MAX, 24, 4, 0..20));
        assert!(!is_accepted(8, 24, 5, 0..20) && !is_accepted(8, 24, 4, window::DATA_BYTES..window::DATA_BYTES + 1));
    }

    #[test]
    fn a_tensor_must_exist_in_the_plugins_core() {
        let is_accepted = |change: fn(&mut Record)| {
            let mut node = Record { op: 1, view_of: Some((0, 0)), sources: [Some(0); 10], ..leaf() };
            change(&mut node);
            commands(&bytes_of(&Command::Tensors(vec![leaf(), node])))
        };
        assert!(is_accepted(|_| {}));
        let faults: [fn(&mut Record); 10] = [
            |node| node.ty = 1,
            |node| node.ty = 3,
            |node| node.op = 2,
            |node| node.op = 3,
            |node| node.params[0] = -1,
            |node| node.sources[9] = Some(2),
            |node| node.view_of = Some((1, 0)),
            |node| node.strides[1] = usize::MAX,
            |node| (node.shape, node.strides) = ([1 << 20; 4], [0; 4]),
            |node| node.name = "n".repeat(257),
        ];
        assert_eq!(faults.map(is_accepted), [false; 10]);
    }

    #[test]
    fn a_description_must_be_consistent() {
        let is_accepted = |change: fn(&mut Description)| {
            let mut plugin = sample_plugin();
            change(&mut plugin);
            reply(&bytes_of(&Reply { log: Vec::new(), answer: Some(Answer::Ready(plugin.into())) }))
        };
        assert!(is_accepted(|_| {}));
        let faults: [fn(&mut Description); 5] = [
            |plugin| plugin.devices[0].buffer_type = 1,
            |plugin| plugin.devices[0].device_type = 9,
            |plugin| plugin.buffer_types[0].alignment = 48,
            |plugin| plugin.backend = "n".repeat(4097),
            |plugin| plugin.dialect.operations.resize(513, String::new()),
        ];
        assert_eq!(faults.map(is_accepted), [false; 5]);
    }
}
