//! The rules of aclnn: descriptors, executors, workspaces, and each operation's limits.

use crate::acl::*;
use crate::session::*;

fn float(shape: &[i64]) -> P {
    blank(F32, shape).id
}

fn half(shape: &[i64]) -> P {
    blank(F16, shape).id
}

#[test]
fn a_tensor_must_be_aligned_in_bounds_and_padded() {
    let session = Session::start(&[]);
    let block = malloc(128);
    assert_eq!(describe(F32, &[4], &[1], 0, block + 16), 0);
    session.broke("alignment");
    assert_eq!(describe(F32, &[4], &[-1], 3, block), 0);
    session.broke("argument");
    assert_eq!(aclCreateTensor(&4, 1, F32, &1, 1, 2, &4, 1, block), 0);
    session.broke("bounds");
    assert_eq!(aclCreateTensor(&4, 1, F32, &1, 0, 29, &4, 1, block), 0);
    session.broke("not-modelled");
    let double = |length, data| InplaceMuls(describe(F32, &[length], &[1], 0, data), scalar(2.)).queue(0);
    ok(double(32, block));
    ok(double(8, block + 64));
    session.refused(double(9, block + 64), 161002, "padding");
    session.refused(double(33, block), 161002, "bounds");
    session.refused(double(1, made(|out| aclrtMallocHost(out, 64))), 161002, "bounds");
}

#[test]
fn an_executor_serves_once_unless_it_is_repeatable() {
    let session = Session::start(&[]);
    let x = tensor(F32, &[1], &[1.]);
    let (once, again, orphan) = [(); 3].map(|()| InplaceMuls(x.id, scalar(2.))).into();
    ok(once.queue(0));
    session.refused(once.queue(0), 161002, "executor-reuse");
    ok(aclSetAclOpExecutorRepeatable(again.executor));
    ok(again.queue(0));
    assert_eq!(again.result(&x), [8.]);
    ok(aclDestroyAclOpExecutor(again.executor));
    ok(aclDestroyTensor(x.id));
    session.refused(orphan.queue(0), 161002, "handle");
    session.refused(Silu(0, 0).status, 161001, "handle");
    assert_eq!(count("live/executors"), 0);
}

#[test]
fn a_workspace_must_be_large_aligned_and_apart_and_is_left_as_junk() {
    let session = Session::start(&[]);
    let block = malloc(4096);
    let x = describe(F32, &[6], &[1], 0, block + 2048);
    let softmax = || Softmax(x, 0, x);
    assert_eq!(softmax().workspace, 1024);
    session.refused(softmax().queue_with(0, 0), 161001, "workspace");
    session.refused(Prepared { workspace: 1023, ..softmax() }.queue_with(block, 0), 161002, "workspace");
    session.refused(softmax().queue_with(block + 32, 0), 161002, "alignment");
    session.refused(softmax().queue_with(block + 2048, 0), 161002, "workspace");
    session.refused(softmax().queue_with(block + 1024, 0), 161002, "padding");
    session.refused(softmax().queue_with(block + 3072, 0), 161002, "padding");
    ok(aclrtMemset(block, 4096, 0, 4096));
    ok(softmax().queue_with(block, 0));
    ok(aclrtSynchronizeDevice());
    assert_eq!(download(block + 1055, 2), [0xff, 0]);
}

#[test]
fn element_wise_and_index_operations_check_shapes_and_types() {
    let session = Session::start(&[]);
    let (x, strided) = (float(&[2, 4]), blank(F32, &[2, 8]).view(&[2, 4], &[8, 1], 0));
    session.declined(Mul(x, float(&[2]), x), "do not broadcast");
    session.declined(InplaceMul(float(&[4]), x), "shape");
    session.declined(InplaceMuls(float(&[1; 9]), scalar(1.)), "rank 9");
    session.declined(Cast(x, F16, x), "not F16");
    session.declined(InplaceCopy(float(&[4]), x), "shape");
    session.declined(Silu(x, half(&[2, 4])), "not F32");
    session.declined(Softmax(x, 2, x), "dimension 2");
    session.declined(SwiGlu(float(&[3]), 0, float(&[1])), "odd");
    session.declined(SwiGlu(x, 1, float(&[2, 2])), "ranks");
    session.declined(SwiGlu(blank(F32, &[8]).view(&[4], &[2], 0), 0, float(&[2])), "contiguous");
    session.declined(Div(x, x, blank(I32, &[2, 4]).id), "I32");
    session.declined(InplaceMaskedFillScalar(x, x, scalar(0.)), "not Bool");
    session.declined(ReduceSum(x, int_array(&[1, -1]), true, F32, float(&[2, 1])), "twice");
    session.declined(ReduceSum(x, int_array(&[1]), false, F32, float(&[2, 1])), "shape");
    session.declined(Argsort(x, 1, false, blank(I32, &[2, 4]).id), "not I64");
    session.declined(Gather(x, 1, blank(I32, &[3, 1]).id, float(&[3, 1])), "larger");
    let index = blank(I32, &[2]).id;
    session.declined(IndexSelect(x, 0, blank(I32, &[1, 2]).id, x), "rank 2");
    session.declined(IndexSelect(x, 0, float(&[2]), x), "the index is F32");
    session.declined(GatherV2(x, 0, index, strided), "contiguous");
    session.declined(GatherV2(x, 0, index, half(&[2, 4])), "not F32");
    session.declined(InplaceIndexCopy(half(&[5, 4]), 0, index, x), "not F16");
}

#[test]
fn rms_norm_and_rope_have_their_limits() {
    let session = Session::start(&[]);
    let norm = |width, gamma| RmsNorm(half(&[2, width]), gamma, 0., half(&[2, width]), float(&[2, 1]));
    ok(norm(4, float(&[4])).status);
    session.declined(norm(4, float(&[2])), "gamma");
    session.declined(RmsNorm(float(&[2, 4]), float(&[4]), 0., float(&[2, 4]), float(&[2])), "rstd");
    let rope = |batch, heads, width, mode| {
        let (x, table) = (float(&[batch, 1, heads, width]), float(&[1, 1, 1, width]));
        RotaryPositionEmbedding(x, table, table, mode, x)
    };
    [rope(1, 1, 894, 0), rope(40, 25, 2, 0), rope(1, 999, 2, 1)].iter().for_each(|prepared| ok(prepared.status));
    session.declined(rope(1, 1, 896, 0), "D is 896");
    session.declined(rope(1, 1, 3, 0), "D is 3");
    session.declined(rope(1, 1000, 2, 0), "too large");
    session.declined(rope(40, 25, 2, 1), "too large");
    ok(set("CHIP", "310P"));
    ok(norm(16, half(&[16])).status);
    session.declined(norm(16, float(&[16])), "gamma is F32");
    session.declined(norm(15, half(&[15])), "30 bytes");
}

#[test]
fn the_fused_norm_may_replace_an_input_but_not_part_of_one() {
    let session = Session::start(&[]);
    let memory = blank(F32, &[32]);
    let fused = |offsets: [i64; 4]| {
        let [x1, x2, y, sum] = offsets.map(|offset| memory.view(&[1, 8], &[8, 1], offset));
        AddRmsNorm(x1, x2, float(&[8]), 0., y, float(&[1, 1]), sum)
    };
    ok(fused([0, 8, 8, 0]).status);
    session.declined(fused([0, 8, 12, 0]), "part of an input");
    session.declined(fused([0, 8, 16, 16]), "results overlap");
}

#[test]
fn a_310p_refuses_what_upstream_avoids_on_it() {
    let session = Session::start(&[("CHIP", "310P"), ("DEVICES", "2")]);
    let (x, brain) = (float(&[1, 1, 1, 2]), blank(BF16, &[2]).id);
    session.declined(RotaryPositionEmbedding(x, x, x, 0, x), "a 310P has no aclnnRotaryPositionEmbedding");
    ok(SwiGlu(float(&[32]), 0, float(&[16])).status);
    session.declined(SwiGlu(float(&[16]), 0, float(&[8])), "64 bytes");
    session.declined(Floor(x, x), "a 310P has no aclnnFloor");
    session.declined(InplaceCopy(brain, brain), "bf16");
    let (w, scale) = (blank(I8, &[64, 2]).id, half(&[2, 2]));
    session.declined(WeightQuantBatchMatmulV2(half(&[1, 64]), w, scale, 0, 0, 0, 0, 32, half(&[1, 2])), "groups");
    session.refused(aclmdlRICaptureBegin(made(aclrtCreateStream), 0), 207000, "capture");

    let source = malloc(4);
    ok(aclrtDeviceEnablePeerAccess(1, 0));
    ok(aclrtSetDevice(1));
    ok(aclrtDeviceEnablePeerAccess(0, 0));
    session.refused(aclrtMemcpy(malloc(4), 4, source, 4, 3), 107000, "peer-access");
}

#[test]
fn float_matmuls_have_their_limits() {
    let session = Session::start(&[]);
    let (wide, narrow, brain) = (float(&[2, 2]), half(&[2, 2]), blank(BF16, &[2, 2]).id);
    ok(Mm(brain, brain, brain, 0).status);
    session.declined(Mm(narrow, narrow, wide, 0), "not F16");
    session.declined(Mm(brain, wide, wide, 0), "mixes");
    session.declined(Mm(wide, float(&[3, 2]), wide, 0), "cannot be multiplied");
    session.declined(Mm(wide, wide, blank(F32, &[4]).view(&[2, 2], &[1, 2], 0), 0), "contiguous");
    session.declined(BatchMatMul(wide, wide, wide, 0), "ranks");
    session.declined(Matmul(float(&[2, 2, 2]), float(&[4, 2, 2]), float(&[4, 2, 2]), 0), "broadcast");
    ok(set("CHIP", "310P"));
    ok(Mm(narrow, narrow, narrow, 0).status);
    session.declined(Mm(wide, narrow, wide, 0), "mode 0");
    session.declined(Mm(narrow, narrow, narrow, 3), "mode 3");
    session.declined(Mm(brain, brain, brain, 1), "bf16");
}

#[test]
fn quantized_matmuls_have_their_limits() {
    let session = Session::start(&[]);
    let product = |[x, w]: [i32; 2], k, n, groups, group| {
        let [scale, y] = [groups, 1].map(|rows| blank(x, &[rows, n]).id);
        WeightQuantBatchMatmulV2(blank(x, &[1, k]).id, blank(w, &[k, n]).id, scale, 0, 0, 0, 0, group, y)
    };
    ok(product([F16, I8], 32, 65535, 1, 0).status);
    session.declined(product([F16, I8], 32, 65536, 1, 0), "65535");
    session.declined(product([F16, I8], 65536, 1, 1, 0), "65535");
    session.declined(product([F32, I8], 64, 2, 2, 32), "f16 or bf16");
    session.declined(product([F16, I8], 32, 2, 1, 32), "group of 32");
    session.declined(product([F16, I8], 64, 2, 4, 16), "group of 16");
    session.declined(product([F16, I8], 64, 2, 1, 32), "the scale has shape");
    session.declined(product([F16, I4], 64, 3, 2, 32), "odd");
}
