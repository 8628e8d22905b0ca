//! State space models and linear attention. The recurrent state stays in f64 from the first token to the last.

use super::undefined;
use crate::dense::Dense;
use crate::job::{Job, Target};
use crate::math::{add_scaled, dot, softplus};
use crate::values::{Read, Row, index_below};
use ggml_plugin_sdk::op::{GatedDeltaNet, LinearAttention, LinearRule, SsmScan};
use ggml_plugin_sdk::{Result, Tensor};

pub fn ssm_conv<'g>(job: Job<'_, 'g>, x: Tensor<'g>, kernel: Tensor<'g>) -> Result<()> {
    let (out, [x, kernel]) = job.open_dense([x, kernel])?;
    let taps = kernel.shape[0];
    out.fill(taps, |[channel, token, sequence, _]| {
        dot(&x.row([channel, sequence, 0])[token..][..taps], kernel.row([channel, 0, 0]))
    })
}

/// One token's update of one head. Takes `[head, token, sequence]`, the state to update, and a zeroed output to fill.
type Step<'a> = &'a (dyn Fn(Row, &mut [f64], &mut [f64]) + Sync);

/// Applies `step` to every token of each head and sequence, starting from the consecutive initial `states`.
///
/// The result holds all the outputs, and then `snapshots` copies of the states. Copy 0 is the final state, and copy `n`
/// the state `n` tokens earlier.
fn scan(
    out: &Target<'_>,
    shape @ [width, heads, tokens, sequences]: [usize; 4],
    states: &[f64],
    snapshots: usize,
    step: Step<'_>,
) -> Result<()> {
    let (state_len, outputs) = (states.len() / (heads * sequences), shape.iter().product::<usize>());
    out.threads.run(heads * sequences, 4 * tokens * state_len, |number| {
        let (head, sequence) = (number % heads, number / heads);
        let mut state = states[number * state_len..][..state_len].to_vec();
        let save = |snapshot: usize, state: &[f64]| {
            out.store_at(outputs + snapshot * states.len() + number * state_len, state)
        };
        for token in 0..tokens {
            let mut y = vec![0.0; width];
            step([head, token, sequence], &mut state, &mut y);
            out.store_at(((sequence * tokens + token) * heads + head) * width, &y);
            let tokens_left = tokens - 1 - token;
            if (1..snapshots).contains(&tokens_left) {
                save(tokens_left, &state);
            }
        }
        save(0, &state);
        Ok(())
    })
}

/// Gathers each sequence's initial state from `states`, at the index that `ids` gives.
fn chosen_states<'g>(job: &Job<'_, 'g>, states: Tensor<'g>, ids: Tensor<'g>) -> Result<Dense> {
    let (states, ids) = (job.graph.view(states)?, job.graph.view(ids)?);
    let [size, width, heads, stored] = states.shape();
    let mut chosen = Dense::zeros([size, width, heads, ids.len()])?;
    for sequence in 0..ids.len() {
        let id = index_below(ids.integer([sequence, 0, 0, 0]), stored)?;
        for (i, head) in (0..width * heads).map(|row| (row % width, row / width)) {
            states.read([i, head, id], chosen.row_mut([i, head, sequence]));
        }
    }
    Ok(chosen)
}

pub fn ssm_scan<'g>(job: Job<'_, 'g>, op: SsmScan<'g>) -> Result<()> {
    let states = chosen_states(&job, op.states, op.ids)?;
    let (out, [x, dt, a, b, c]) = job.open_dense([op.x, op.dt, op.a, op.b, op.c])?;
    let (size, heads_per_group) = (states.shape[0], x.shape[1] / b.shape[1]);
    scan(&out, x.shape, &states.values, op.snapshots, &|row @ [head, token, sequence], state, y| {
        let step = softplus(dt[[head, token, sequence, 0]]);
        let decay = exponentials(a.row([head, 0, 0]), step, size);
        let [b, c] = [&b, &c].map(|shared| shared.row([head / heads_per_group, token, sequence]));
        for ((state, x), y) in state.chunks_mut(size.max(1)).zip(x.row(row)).zip(y) {
            multiply(state, &decay);
            add_scaled(state, step * x, b);
            *y = dot(state, c);
        }
    })
}

/// `exp(factor * exponent)` for each exponent, repeated to `length`.
fn exponentials(exponents: &[f64], factor: f64, length: usize) -> Vec<f64> {
    let powers: Vec<_> = exponents.iter().map(|exponent| (factor * exponent).exp()).collect();
    powers.into_iter().cycle().take(length).collect()
}

fn multiply(values: &mut [f64], factors: &[f64]) {
    values.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
}

pub fn linear_attention<'g>(job: Job<'_, 'g>, op: LinearAttention<'g>) -> Result<()> {
    let ([width, heads, all_tokens, _], sequences) = (op.v.shape(), op.state.shape()[1]);
    let tokens = all_tokens / sequences;
    let [q, k, v, decay, states] = job.decode([op.q, op.k, op.v, op.decay, op.state])?;
    let run = |job: Job<'_, 'g>, step: Step<'_>| {
        let step = |[head, token, sequence]: Row, state: &mut [f64], y: &mut [f64]| {
            step([head, sequence * tokens + token, 0], state, y);
        };
        scan(&job.open(())?.0, [width, heads, tokens, sequences], &states.values, 1, &step)
    };
    // Updates row `i` of the state: decays it, and adds the value times element `i` of the key.
    let absorb = |row: Row, i: usize, part: &mut [f64]| {
        let (kept, key) = (decay.row(row)[i], k.row(row)[i]);
        part.iter_mut().zip(v.row(row)).for_each(|(state, value)| *state = *state * kept + key * value);
    };
    match op.rule {
        LinearRule::Rwkv6 { bonus } => {
            let [bonus] = job.decode([bonus])?;
            run(job, &|row @ [head, ..], state, y| {
                for (i, (part, &query)) in state.chunks_mut(width).zip(q.row(row)).enumerate() {
                    add_scaled(y, query, part);
                    add_scaled(y, query * bonus.values[head * width + i] * k.row(row)[i], v.row(row));
                    absorb(row, i, part);
                }
            })
        }
        LinearRule::Gated { scale } => run(job, &|row, state, y| {
            for (i, (part, query)) in state.chunks_mut(width).zip(q.row(row)).enumerate() {
                absorb(row, i, part);
                add_scaled(y, query * f64::from(scale), part);
            }
        }),
        LinearRule::Rwkv7 { a, b } => {
            let [a, b] = job.decode([a, b])?;
            run(job, &|row, state, y| {
                for ((part, &value), y) in state.chunks_mut(width).zip(v.row(row)).zip(y) {
                    let recalled = dot(part, a.row(row));
                    multiply(part, decay.row(row));
                    add_scaled(part, value, k.row(row));
                    add_scaled(part, recalled, b.row(row));
                    *y = dot(part, q.row(row));
                }
            })
        }
        _ => Err(undefined(op.rule)),
    }
}

pub fn gated_delta_net<'g>(job: Job<'_, 'g>, op: GatedDeltaNet<'g>) -> Result<()> {
    let (out, [q, k, v, gate, beta, states]) = job.open_dense([op.q, op.k, op.v, op.gate, op.beta, op.state])?;
    let [width, _, _, sequences] = v.shape;
    scan(&out, v.shape, &states.values, op.snapshots, &|row @ [head, token, sequence], state, y| {
        let [q, k] = [&q, &k]
            .map(|shared| shared.row([head % shared.shape[1], token, sequence / (sequences / shared.shape[3])]));
        let (decay, beta) = (exponentials(gate.row(row), 1.0, width), beta.row(row)[0]);
        for ((part, value), y) in state.chunks_mut(width).zip(v.row(row)).zip(y) {
            multiply(part, &decay);
            add_scaled(part, beta * (value - dot(part, k)), k);
            *y = dot(part, q) / (width as f64).sqrt();
        }
    })
}
