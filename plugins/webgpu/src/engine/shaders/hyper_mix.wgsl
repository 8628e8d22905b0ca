// The doubly stochastic matrix that mixes a token's residual streams: a softmax of each row, then Sinkhorn iterations.
// Each thread handles one token.
const STREAMS = {{ streams }}u;
var<private> cells: array<f32, STREAMS * STREAMS>;

// Divides each row or column by its sum plus `eps`. Its elements are `step` apart, and the lines `pitch`.
fn normalize_lines(step: u32, pitch: u32, eps: f32) {
    for (var line = 0u; line < STREAMS; line++) {
        var sum = eps;
        for (var k = 0u; k < STREAMS; k++) { sum += cells[line * pitch + k * step]; }
        for (var k = 0u; k < STREAMS; k++) { cells[line * pitch + k * step] /= sum; }
    }
}

fn run(group: u32, lane: u32) {
    let token = group * THREADS + lane;
    if token >= p.out_n2 { return; }
    let scale = scales_get(p.scales_at + 2u * p.scales_s0);
    for (var first = 0u; first < STREAMS * STREAMS; first += STREAMS) {
        var peak = LOWEST;
        for (var k = first; k < first + STREAMS; k++) {
            let i = vec4u(2u * STREAMS + k, token, 0u, 0u);
            cells[k] = mixes_get(mixes_element(i)) * scale + bias_get(p.bias_at + i.x * p.bias_s0);
            peak = max(peak, cells[k]);
        }
        for (var k = first; k < first + STREAMS; k++) { cells[k] = exp(cells[k] - peak); }
    }
    normalize_lines(1u, STREAMS, 0.0);
    for (var k = 0u; k < STREAMS * STREAMS; k++) { cells[k] += p.eps; }
    normalize_lines(STREAMS, 1u, p.eps);
    for (var iteration = 1u; iteration < p.iterations; iteration++) {
        normalize_lines(1u, STREAMS, p.eps);
        normalize_lines(STREAMS, 1u, p.eps);
    }
    for (var k = 0u; k < STREAMS * STREAMS; k++) {
        out_put(out_element(vec4u(k % STREAMS, k / STREAMS, token, 0u)), cells[k]);
    }
}
