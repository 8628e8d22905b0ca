//! Runs one case on a device and on the reference backend.

use super::case::{Built, Case};
use super::compare::{compare, read_values, same_bytes};
use super::data::{bytes_for, generator};
use super::guarded::Guards;
use super::report::{Failure, FailureKind};
use crate::{BufferType, BufferUsage, Device, Error, Result, Stream, Tensor};

/// Why a case did not pass.
pub enum Stop {
    /// The buffer type does not apply to the case, so the case is not counted.
    NotApplicable,
    Unsupported(String),
    Failed(Failure),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Unsupported { .. } => Self::Unsupported(error.to_string()),
            _ => Self::Failed(error.into()),
        }
    }
}

/// One computation of a case: the input bytes for both backends, and the reference backend's outputs.
pub struct Round {
    /// The bytes of each input. `None` for weights after the first round, because they are written only once.
    inputs: Vec<Option<Vec<u8>>>,
    expected: Vec<Vec<f32>>,
}

/// Generates a case's inputs, and computes the expected outputs on the reference backend.
pub fn answers(case: &Case, reference: &Stream, seed: u64) -> Result<Vec<Round>, Failure> {
    let compute = || {
        let built = case.build(reference.device().core())?;
        built.allocate(reference.device(), &reference.device().buffer_type()?, &[])?;
        let mut rng = generator(seed, &format!("{}({})", case.op, case.parameters));
        let round = |number| {
            let fresh = built.inputs.iter().map(|input| (number == 0 || !input.is_weights).then_some(input));
            let inputs: Vec<_> = fresh.map(|input| Some(bytes_for(&input?.tensor, input?.fill, &mut rng))).collect();
            built.write(&inputs)?;
            reference.compute(&built.graph)?;
            Ok(Round { inputs, expected: built.outputs.iter().map(read_values).collect::<Result<_>>()? })
        };
        (0..case.rounds).map(round).collect::<Result<_>>()
    };
    compute().map_err(|error| Failure::new(FailureKind::Error, format!("the reference has no answer: {error}")))
}

impl Built {
    /// Checks that the device supports the graph, and returns the weights to repack if `buffer_type` is an extra buffer
    /// type.
    pub fn plan(&self, device: &Device, buffer_type: &BufferType) -> Result<Vec<Tensor>, Stop> {
        let (mut repacked, mut served, mut promised) = (Vec::new(), Vec::new(), false);
        if buffer_type.is_extra() {
            let uses = buffer_type.uses()?.unwrap_or_default();
            for weights in self.inputs.iter().filter(|input| input.is_weights).map(|input| &input.tensor) {
                let reads = |tensor: &&Tensor| tensor.sources().is_some_and(|sources| sources.contains(weights));
                let readers: Vec<_> = self.graph.tensors().iter().filter(reads).collect();
                promised |= readers.iter().any(|node| uses.contains(&(node.op_name(), weights.ty())));
                let mut usable = buffer_type.holds(weights)?;
                for node in &readers {
                    usable = usable && node.is_computed() && device.supports_with(node, weights, buffer_type)?;
                }
                if usable {
                    repacked.push(weights.clone());
                    served.extend(readers);
                }
            }
            if repacked.is_empty() {
                let declined = format!("{} lists this type but declines this shape", buffer_type.name());
                return Err(if promised { Stop::Unsupported(declined) } else { Stop::NotApplicable });
            }
        }
        for node in self.graph.nodes().filter(|node| !served.contains(node)) {
            if !device.supports(node)? {
                return Err(Error::unsupported(device.name(), node.describe()).into());
            }
        }
        Ok(repacked)
    }

    /// Allocates the graph. Inputs and outputs get guard margins, and intermediate tensors reuse memory as they do in a
    /// model.
    pub fn allocate(&self, device: &Device, buffer_type: &BufferType, repacked: &[Tensor]) -> Result<Guards> {
        let plain = if buffer_type.is_extra() { device.buffer_type()? } else { buffer_type.clone() };
        let inputs = |weights| {
            let chosen = self.inputs.iter().filter(|input| input.is_weights == weights);
            chosen.map(|input| input.tensor.clone()).filter(|tensor| !repacked.contains(tensor)).collect::<Vec<_>>()
        };
        let mut others = inputs(false);
        others.extend(self.outputs.iter().map(Tensor::root).filter(Tensor::is_computed));
        let mut guards = Guards::default();
        guards.place(repacked, buffer_type, BufferUsage::Weights)?;
        guards.place(&inputs(true), &plain, BufferUsage::Weights)?;
        guards.place(&others, &plain, BufferUsage::Any)?;
        self.graph.allocate(&plain)?;
        Ok(guards)
    }

    pub fn write(&self, inputs: &[Option<Vec<u8>>]) -> Result<()> {
        let mut fresh = self.inputs.iter().zip(inputs).filter_map(|(input, bytes)| Some((input, bytes.as_ref()?)));
        fresh.try_for_each(|(input, bytes)| input.tensor.write_bytes(0, bytes))
    }

    /// Computes each round, then checks the guard margins, the outputs, and that the inputs are unchanged.
    pub fn verify(&self, case: &Case, stream: &Stream, guards: &Guards, rounds: &[Round]) -> Result<(), Stop> {
        for round in rounds {
            self.write(&round.inputs).map_err(Failure::from)?;
            stream.compute_as_claimed(&self.graph).and(stream.synchronize())?;
            guards.verify()?;
            for (output, expected) in self.outputs.iter().zip(&round.expected) {
                compare(output, expected, case.tolerance)?;
            }
            for (input, bytes) in self.inputs.iter().zip(&round.inputs) {
                if let Some(bytes) = bytes.as_ref().filter(|_| !self.outputs.contains(&input.tensor)) {
                    unchanged(&input.tensor, bytes)?;
                }
            }
        }
        Ok(())
    }
}

fn unchanged(input: &Tensor, written: &[u8]) -> Result<(), Failure> {
    let mut read = vec![0; written.len()];
    match input.read_bytes(0, &mut read) {
        Err(Error::Unsupported { .. }) if input.buffer_type()?.is_extra() => return Ok(()),
        outcome => outcome?,
    }
    same_bytes(&format!("the input {input}, read back"), written, &read)
}
