//! Helpers that test writing bytes to a device's tensors and reading them back.

use crate::{noise, stream_on};
use ggml_host::{Context, Device, Tensor, Type};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Reads all of a tensor's bytes.
pub fn bytes_of(tensor: &Tensor) -> Vec<u8> {
    let mut bytes = vec![0; tensor.bytes()];
    tensor.read_bytes(0, &mut bytes).unwrap();
    bytes
}

/// Pseudo-random bytes, determined by `seed`.
pub fn pattern(len: usize, seed: usize) -> Vec<u8> {
    noise(len, seed).into_iter().map(|value| (value * 128.0) as i8 as u8).collect()
}

/// Writes, fills and reads random byte ranges of `cases` tensors and of a view of each, both synchronously and through
/// a stream, and checks the contents after every step.
pub fn assert_ranges_read_back(device: &Device, types: &[Type], widths: &[usize], cases: u32) {
    let stream = stream_on(device);
    let steps = prop::collection::vec((0..5, any::<bool>(), any::<Index>(), any::<Index>(), any::<u8>()), 1..12);
    let config = Config { rng_seed: RngSeed::Fixed(7), cases, failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&(select(types.to_vec()), select(widths.to_vec()), steps), |case| {
        let (ty, width, steps) = case;
        let context = Context::new(device.core());
        let whole = context.tensor(ty, &[width, 4]).unwrap();
        let row = whole.strides()[1];
        let middle = context.view(&whole, &[width, 2], &[row], row).unwrap();
        context.allocate(&device.buffer_type().unwrap()).unwrap();
        let mut expected = pattern(whole.bytes(), 0);
        whole.write_bytes(0, &expected).unwrap();
        prop_assert_eq!(&bytes_of(&whole), &expected);

        for (action, in_view, offset, len, value) in steps {
            let (tensor, start) = if in_view { (&middle, row) } else { (&whole, 0) };
            let offset = offset.index(tensor.bytes());
            let len = 1 + len.index(tensor.bytes() - offset);
            let (part, mut data) = (&mut expected[start + offset..][..len], pattern(len, value.into()));
            match action {
                0 => tensor.write_bytes(offset, &data).unwrap(),
                1 => stream.write_async(tensor, offset, data.clone()).unwrap(),
                2 => tensor.fill_bytes(offset, len, value).map(|()| data.fill(value)).unwrap(),
                3 => tensor.read_bytes(offset, &mut data).unwrap(),
                _ => data = stream.read_async(tensor, offset, len).unwrap().wait().unwrap(),
            }
            if action < 3 {
                part.copy_from_slice(&data);
            }
            prop_assert_eq!(&*part, &data[..]);
            prop_assert_eq!(&bytes_of(&whole), &expected);
        }
        Ok(())
    });
    outcome.unwrap();
}
