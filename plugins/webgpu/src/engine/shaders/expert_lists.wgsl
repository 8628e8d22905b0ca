// For each expert, how many columns chose it and then which. A last list holds those that chose none.
var<workgroup> count: atomic<u32>;

fn run(expert: u32, lane: u32) {
    if lane == 0u { atomicStore(&count, 0u); }
    workgroupBarrier();
    let list = out_row(vec3u(expert, 0u, 0u));
    for (var choice = lane; choice < p.ids_n0 * p.ids_n1; choice += THREADS) {
        if min(ids_word(ids_element(element_index(choice, ids_shape()))), p.out_n1 - 1u) == expert {
            out_put_bits(list + 4u + atomicAdd(&count, 1u) * 4u, choice);
        }
    }
    workgroupBarrier();
    if lane == 0u { out_put_bits(list, atomicLoad(&count)); }
}
