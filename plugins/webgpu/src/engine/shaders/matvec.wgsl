// Multiplies up to three weight matrices by the same few activation columns. It can fuse an RMS norm before the matmuls
// (`gain` is the norm's weights), and after them bias and residual ADDs, a GLU, RoPE (`turned`) and SET_ROWS.
//
// A workgroup computes `places` rows of one matrix, or of both gate and up with a GLU, for `columns` columns. This file
// finds that work and runs the epilogue. The main loop is in `lib/matvec_dots.wgsl` or `lib/matvec_cooperative.wgsl`,
// whose `multiplyN` leaves the results for `product` to read.
#include "lib/functions.wgsl"
#if positions
#include "lib/rotation.wgsl"
#endif
#set matrices = 2 if glu else 1
#set results = places * columns

struct Work {
    // The address of the weights: those of the gate and of the up projection with a GLU.
    weights: vec2u,
    first_place: u32,
    // The address of the activations' first column.
    x: u32,
    first_column: u32,
    out: u32,
    expert: u32,
}

// What the epilogue loads for one result. `added.y` is for the up projection, or for the other element of a RoPE pair.
struct Epilogue { added: vec2f, turn: vec2f, out_column: vec2u }

#include "lib/matvec_cooperative.wgsl" if cooperative else "lib/matvec_dots.wgsl"

#if normalized
// Stores the norm's result, for later nodes that read it too.
fn put_normalized(work: Work, lane: u32) {
    for (var column = 0u; column < min({{ columns }}u, p.columns - work.first_column); column++) {
        let scale = column_scale(work, column);
        let to = normalized_row(vec3u(work.first_column + column, 0u, 0u));
        var unused = 0.0;
        for (var k = lane * 8u; k < p.x_n0; k += THREADS * 8u) {
            normalized_put_eight(to, k, input_eight(input_column(work, column), k, &unused) * scale);
        }
    }
}
#endif

#if runs
// Stores 16 results in int8 too, which spares each workgroup of the next matvec from quantizing them.
fn put_quantized(work: Work, first: u32) {
#for name, start in [("a", 0), ("b", 8)]
    let {{ name }} = Eight({% for i in range(8) %}scalars[first + {{ start + i }}u], {% endfor %});
#endfor
    let own = quantized_run(a, b, max(largest_magnitude(a), largest_magnitude(b)));
    store_run(vec3u(work.first_column + first / {{ places }}u, 0u, 0u), work.first_place + first % {{ places }}u, own);
}
#endif

#for part in range(parts)
#set turned = [turned0, turned1, turned2][part]

// Maps a position in the workgroups' row order to a weight row, so that the two rows of a RoPE pair are neighbours.
fn row_of{{ part }}(place: u32) -> u32 {
#if turned and neox
    let pair = place / 2u;
    let row = pair / p.pairs * 2u * p.pairs + pair % p.pairs + place % 2u * p.pairs;
#else
    let row = place;
#endif
    return min(row, p.w{{ part }}_n1 - 1u);
}

fn addend{{ part }}(matrix: u32, row: u32, column: u32) -> f32 {
    var value = 0.0;
#for m in range(matrices)
#for name in ["bias" ~ (part + m), "residual" ~ (part + m)] if name in tensors
    if matrix == {{ m }}u { value += {{ name }}_get(p.{{ name }}_at + row * 4u + column * p.{{ name }}_s1); }
#endfor
#endfor
    return value;
}

fn has_result{{ part }}(work: Work, result: u32) -> bool {
    let place = work.first_place + result % {{ places }}u;
    return result < {{ results }}u && place < p.w{{ part }}_n1 && work.first_column + result / {{ places }}u < p.columns;
}

fn load_epilogue{{ part }}(work: Work, result: u32) -> Epilogue {
    let place = work.first_place + result % {{ places }}u;
    let column = work.first_column + result / {{ places }}u;
    var loaded = Epilogue(vec2f(), vec2f(), vec2u(column, 0u));
    if !has_result{{ part }}(work, result) { return loaded; }
    loaded.added.x = addend{{ part }}(0u, row_of{{ part }}(place), column);
#if glu
    loaded.added.y = addend{{ part }}(1u, row_of{{ part }}(place), column);
#elif turned
    loaded.added.y = addend{{ part }}(0u, row_of{{ part }}(place ^ 1u), column);
    let pair = place / 2u % p.pairs;
    loaded.turn = rotation(column, pair, pair);
#endif
#if ("indices" ~ part) in tensors
    loaded.out_column = indices{{ part }}_index(p.indices{{ part }}_at + column * p.indices{{ part }}_s0);
#endif
    return loaded;
}

fn finish{{ part }}(work: Work, result: u32, loaded: Epilogue) {
    if !has_result{{ part }}(work, result) { return; }
#if ("indices" ~ part) in tensors
    if !check_index(loaded.out_column, p.out{{ part }}_n1, SET_ROWS) { return; }
#endif
    let own = result % {{ places }}u;
    let column = result / {{ places }}u;
    let scale = column_scale(work, column);
    var value = product(0u, own, column) * scale + loaded.added.x;
#if glu
    value = glu(vec4f(value), vec4f(product(1u, own, column) * scale + loaded.added.y)).x;
#elif turned
    let other = product(0u, own ^ 1u, column) * scale + loaded.added.y;
    value = value * loaded.turn.x + other * select(-loaded.turn.y, loaded.turn.y, own % 2u == 1u);
#endif
#if ids
    if work.expert == NO_EXPERT {
        value = 0.0;
    } else if !check_index(widened(work.expert), p.w0_n2, MUL_MAT_ID) {
        value = nan();
    }
#endif
#if runs
    scalars[result] = value;
#endif
    let row = row_of{{ part }}(work.first_place + own);
    out{{ part }}_put(work.out + loaded.out_column.x * p.out{{ part }}_s1 + row * {{ tensors["out" ~ part].bytes }}u, value);
}

fn part{{ part }}(tile: u32, first_column: u32, batch: vec2u, lane: u32) {
    var work = Work(vec2u(), tile * {{ places }}u, p.x_at, first_column, p.out{{ part }}_at, 0u);
    var plane = vec2u();
#if ids
    work.expert = ids_word(p.ids_at + first_column * p.ids_s0 + batch.x * p.ids_s1);
    plane.x = select(0u, work.expert, work.expert < p.w0_n2);
#elif batched
    plane = batch / vec2u(p.x_n2 / p.w0_n2, p.x_n3 / p.w0_n3);
#endif
#if batched
    work.x += batch.x * p.x_s2 + batch.y * p.x_s3;
    work.out += batch.x * p.out{{ part }}_s2 + batch.y * p.out{{ part }}_s3;
#endif
#for m in range(matrices)
#set n = "w" ~ (part + m)
    work.weights[{{ m }}] = p.{{ n }}_at{{ " + plane.x * p." ~ n ~ "_s2 + plane.y * p." ~ n ~ "_s3" if batched else "" }};
#endfor
#set rounds = (results + threads - 1) // threads
    // Loading the epilogue's inputs first hides their latency.
    let loaded0 = load_epilogue{{ part }}(work, lane);
    multiply{{ part }}(work, lane);
#for round in range(1, rounds)
    let loaded{{ round }} = load_epilogue{{ part }}(work, lane + {{ round }}u * THREADS);
#endfor
    workgroupBarrier();
#for round in range(rounds)
    finish{{ part }}(work, lane + {{ round }}u * THREADS, loaded{{ round }});
#endfor
#if runs
    workgroupBarrier();
    if has_result0(work, 16u * lane) { put_quantized(work, 16u * lane); }
#endif
#if normalized and part == 0
    if tile == 0u { put_normalized(work, lane); }
#endif
}
#endfor

fn run(group: u32, lane: u32) {
#if batched or columns > 1
    // Workgroups that read the same weights are adjacent, so that they hit in the GPU's cache.
    let blocks = ceil_div(p.columns, {{ columns }}u);
    let first_column = group % blocks * {{ columns }}u;
    let tile = group / blocks % p.tiles;
    let plane = group / blocks / p.tiles;
    let batch = vec2u(plane % p.x_n2, plane / p.x_n2);
#else
    let first_column = 0u;
    let tile = group;
    let batch = vec2u();
#endif
#for part in range(1, parts) | reverse
    if tile >= p.first_tile{{ part }} {
        part{{ part }}(tile - p.first_tile{{ part }}, first_column, batch, lane);
        return;
    }
#endfor
    part0(tile, first_column, batch, lane);
}
