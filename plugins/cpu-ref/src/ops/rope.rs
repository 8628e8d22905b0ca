//! RoPE (rotary position embedding) in all its modes, and its gradient.

use super::undefined;
use crate::job::Job;
use crate::values::{Read, Write};
use ggml_plugin_sdk::Result;
use ggml_plugin_sdk::op::{Rope, RopeMode};

/// Two elements of a row that are rotated together.
struct Pair {
    columns: [usize; 2],
    /// Which of the token's positions sets the angle. Multimodal RoPE has four for each token, and other modes one.
    axis: usize,
    /// The angle in radians for each unit of position.
    frequency: f64,
}

pub fn rope<'g>(job: Job<'_, 'g>, op: Rope<'g>) -> Result<()> {
    rotate(job, op, 1.0)
}

pub fn rope_back<'g>(job: Job<'_, 'g>, op: Rope<'g>) -> Result<()> {
    rotate(job, op, -1.0)
}

fn rotate<'g>(job: Job<'_, 'g>, op: Rope<'g>, direction: f64) -> Result<()> {
    let (out, (x, positions, factors)) = job.open((op.x, op.positions, op.freq_factors))?;
    let pairs = pairs(&op, factors.map(|factors| factors.values([0; 3])))?;
    let (positions, magnitude) = (positions.values([0; 3]), f64::from(op.yarn.magnitude));
    let [width, heads, tokens, sequences] = x.shape();
    out.threads.run(tokens, 4 * width * heads * sequences, |token| {
        let sin_cos_of = |pair: &Pair| (direction * positions[pair.axis * tokens + token] * pair.frequency).sin_cos();
        let rotations: Vec<_> = pairs.iter().map(sin_cos_of).collect();
        for row in (0..sequences).flat_map(|sequence| (0..heads).map(move |head| [head, token, sequence])) {
            let mut values = x.values(row);
            for (&Pair { columns: [first, second], .. }, (sin, cos)) in pairs.iter().zip(&rotations) {
                let (a, b) = (values[first] * magnitude, values[second] * magnitude);
                (values[first], values[second]) = (a * cos - b * sin, a * sin + b * cos);
            }
            out.lock().write(row, &values);
        }
        Ok(())
    })
}

fn pairs(op: &Rope<'_>, factors: Option<Vec<f64>>) -> Result<Vec<Pair>> {
    let count = if matches!(op.mode, RopeMode::Vision(_)) { op.dims } else { op.dims / 2 };
    let describe = |pair: usize| {
        let (axis, rank) = match op.mode {
            RopeMode::Normal | RopeMode::Neox => (0, pair),
            RopeMode::Multi(sections) => (section_of(pair, sections).0, pair),
            RopeMode::Vision(sections) => section_of(pair, sections),
            RopeMode::Interleaved(sections) => {
                let place = pair % sections.iter().sum::<usize>();
                (if place / 3 < sections[place % 3] { place % 3 } else { 3 }, pair)
            }
            _ => return Err(undefined(op.mode)),
        };
        let columns = if op.mode == RopeMode::Normal { [2 * pair, 2 * pair + 1] } else { [pair, pair + count] };
        let plain = f64::from(op.freq_base).powf(-2.0 * rank as f64 / op.dims as f64);
        let factor = f64::from(op.yarn.angle_factor(pair)) / factors.as_ref().map_or(1.0, |factors| factors[pair]);
        Ok(Pair { columns: columns.map(|column| op.offset + column), axis, frequency: plain * factor })
    };
    (0..count).map(describe).collect()
}

/// The multimodal section that a pair belongs to, and the pair's index within it. The sections repeat cyclically.
fn section_of(pair: usize, sections: [usize; 4]) -> (usize, usize) {
    let (mut section, mut place) = (0, pair % sections.iter().sum::<usize>());
    while place >= sections[section] {
        place -= sections[section];
        section += 1;
    }
    (section, place)
}
