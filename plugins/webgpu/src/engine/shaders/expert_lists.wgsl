// Groups the columns of MUL_MAT_ID by expert, one workgroup per expert. Each list is a count followed by the indices of
// the columns routed to that expert. An extra last list holds the columns whose id is -1 or out of range.
var<workgroup> count: atomic<u32>;

fn run(expert: u32, lane: u32) {
    if lane == 0u { atomicStore(&count, 0u); }
    workgroupBarrier();
    let list = out_row(vec3u(expert, 0u, 0u));
    let experts = p.out_n1 - 1u;
    for (var choice = lane; choice < p.ids_n0 * p.ids_n1; choice += THREADS) {
        let id = ids_word(ids_element(element_index(choice, ids_shape())));
        if min(id, experts) == expert {
            var entry = choice;
            if id != NO_EXPERT && !check_index(widened(id), experts, MUL_MAT_ID) { entry |= BAD_ID; }
            out_put_bits(list + 4u + atomicAdd(&count, 1u) * 4u, entry);
        }
    }
    workgroupBarrier();
    if lane == 0u { out_put_bits(list, atomicLoad(&count)); }
}
