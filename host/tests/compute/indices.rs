//! Tests that the safe API never passes a bad row or expert index to a backend. On such an index the stock CPU backend
//! aborts or writes out of bounds.

use crate::graphs::{assert_refused, one_thread};
use crate::{device_of, stock_cpu};
use ggml_host::{Context, Device, Graph, Result, Scheduler, SortOrder, Tensor, Type};
use ggml_testkit::{in_each_release, plugin};

const CHOICES: usize = 4;

/// Builds an operation that takes two indices below [`CHOICES`].
type Lookup = fn(&Context, &Tensor) -> Result<Tensor>;
/// Passes a tensor of two indices through operations that preserve its values.
type Route = fn(&Context, &Tensor) -> Result<Tensor>;

const LOOKUPS: [Lookup; 4] = [
    |c, ids| c.get_rows(&floats(c, &[8, CHOICES]), ids),
    |c, ids| c.set_rows(&floats(c, &[8, CHOICES]), &floats(c, &[8, 2]), ids),
    |c, ids| c.mul_mat_id(&floats(c, &[8, 3, CHOICES]), &floats(c, &[8]), ids),
    |c, ids| c.add_id(&floats(c, &[8, 2]), &floats(c, &[8, CHOICES]), ids),
];

const ROUTES: [Route; 6] = [
    |_, ids| Ok(ids.clone()),
    |c, ids| c.cont(ids),
    |c, ids| c.view(&c.concat(ids, ids, 0)?, &[2], &[], 8),
    |c, ids| c.cast(&c.cast(ids, Type::F32)?, Type::I32),
    |c, ids| c.cpy(ids, &c.tensor(Type::I32, &[2])?),
    // Here the indices come from a `get_rows` whose own indices are also computed.
    |c, ids| c.get_rows(ids, &c.argmax(&floats(c, &[1]))?),
];

fn floats(context: &Context, shape: &[usize]) -> Tensor {
    context.tensor(Type::F32, shape).unwrap()
}

/// Allocates every tensor separately. F32 inputs are filled with 0, 1, 2 and so on, and everything else with 0.
fn allocate(context: &Context, device: &Device) {
    context.allocate(&device.buffer_type().unwrap()).unwrap().iter().for_each(|buffer| buffer.clear(0).unwrap());
    for input in context.tensors().iter().filter(|tensor| tensor.op_name() == "NONE" && tensor.ty() == Type::F32) {
        input.write(&Vec::from_iter((0..input.elements()).map(|index| index as f32))).unwrap();
    }
}

/// Returns a function that computes `graph`, either directly on a stream or through a scheduler.
fn runner(cpu: &Device, graph: Graph, is_scheduled: bool) -> Box<dyn Fn() -> Result<()>> {
    let stream = one_thread(cpu);
    if is_scheduled {
        let scheduler = Scheduler::new(&[stream], &graph).unwrap();
        return Box::new(move || scheduler.compute());
    }
    Box::new(move || stream.compute(&graph))
}

#[test]
fn a_bad_index_is_an_error_however_the_graph_gets_it_and_good_ones_work_afterwards() {
    in_each_release(|release| {
        let cpu = stock_cpu(release);
        for lookup in LOOKUPS {
            let mut results = Vec::new();
            for (route, is_scheduled) in ROUTES.into_iter().flat_map(|route| [(route, false), (route, true)]) {
                let context = Context::new(cpu.core());
                let ids = context.tensor(Type::I32, &[2]).unwrap();
                let output = lookup(&context, &route(&context, &ids).unwrap()).unwrap();
                allocate(&context, &cpu);
                let compute = runner(&cpu, Graph::new(&[&output]).unwrap(), is_scheduled);
                for bad in [1 << 24, CHOICES as i32, -2] {
                    ids.write(&[1, bad]).unwrap();
                    assert_refused(compute(), &format!("holds the index {bad}"));
                }
                ids.write(&[3, 1]).unwrap();
                compute().unwrap();
                results.push(output.read::<f32>().unwrap());
            }
            assert!(results.iter().all(|result| *result == results[0] && result[1] > 0.0), "{results:?}");
        }
    });
}

#[test]
fn indices_that_another_node_overwrites_are_checked_after_that() {
    in_each_release(|release| {
        let cpu = stock_cpu(release);
        for is_placed_over in [false, true] {
            let context = Context::new(cpu.core());
            let [ids, bad] = [(); 2].map(|()| context.tensor(Type::I32, &[2]).unwrap());
            let overwrite = if is_placed_over { context.cont(&bad) } else { context.cpy(&bad, &ids) }.unwrap();
            if is_placed_over {
                let buffer = cpu.buffer_type().unwrap().allocate(64).unwrap();
                [&ids, &overwrite].into_iter().for_each(|tensor| tensor.place(&buffer, 0).unwrap());
            }
            let rows = LOOKUPS[0](&context, &ids).unwrap();
            allocate(&context, &cpu);
            ids.write(&[0, 1]).unwrap();
            bad.write(&[0, 9]).unwrap();
            let graph = Graph::new(&[&overwrite, &rows]).unwrap();
            assert_refused(one_thread(&cpu).compute(&graph), "holds the index 9");
            assert_refused(Scheduler::new(&[one_thread(&cpu)], &graph), "overwrites the indices of GET_ROWS");
        }
    });
}

#[test]
fn a_graph_may_store_its_next_index_over_the_one_that_it_used() {
    in_each_release(|release| {
        let cpu = stock_cpu(release);
        for is_scheduled in [false, true] {
            let context = Context::new(cpu.core());
            let token = context.tensor(Type::I32, &[1]).unwrap();
            let logits = context.get_rows(&floats(&context, &[8, CHOICES]), &token).unwrap();
            let next = context.cpy(&context.argmax(&logits).unwrap(), &token).unwrap();
            allocate(&context, &cpu);
            let compute = runner(&cpu, Graph::new(&[&next]).unwrap(), is_scheduled);
            compute().unwrap();
            assert_refused(compute(), "holds the index 7");
        }
    });
}

#[test]
fn a_ranking_is_trusted_only_where_it_fits() {
    in_each_release(|release| {
        let cpu = stock_cpu(release);
        // The first case sorts more columns than there are experts. In the second, the ids span two rows of the
        // argsort, so the same expert appears twice.
        let cases = [(CHOICES + 1, "holds the index 4"), (1, "the expert 0 twice")];
        for ((columns, words), is_scheduled) in cases.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let context = Context::new(cpu.core());
            let ranking = context.argsort(&floats(&context, &[columns, 2]), SortOrder::Descending).unwrap();
            let output = LOOKUPS[2](&context, &context.view(&ranking, &[2], &[], 0).unwrap()).unwrap();
            allocate(&context, &cpu);
            assert_refused(runner(&cpu, Graph::new(&[&output]).unwrap(), is_scheduled)(), words);
        }
    });
}

#[test]
fn indices_that_the_scheduler_copies_from_another_device_are_checked() {
    in_each_release(|release| {
        let (cpu, accelerator) = (stock_cpu(release), device_of(release, &plugin("example-rust")));
        let (model, context) = (Context::new(cpu.core()), Context::new(cpu.core()));
        let weights = floats(&model, &[1, 2]);
        model.allocate_weights(&accelerator.buffer_type().unwrap()).unwrap();
        weights.write(&[1.0_f32, 3.0]).unwrap();
        let (factor, table) = (floats(&context, &[1]), floats(&context, &[1, CHOICES]));
        let ids = context.cast(&context.mul_mat(&weights, &factor).unwrap(), Type::I32).unwrap();
        let rows = context.get_rows(&table, &ids).unwrap();
        let streams = [one_thread(&accelerator), one_thread(&cpu)];
        let scheduler = Scheduler::new(&streams, &Graph::new(&[&rows]).unwrap()).unwrap();
        table.write(&[10.0_f32, 11.0, 12.0, 13.0]).unwrap();
        factor.write(&[2.0_f32]).unwrap();
        assert_refused(scheduler.compute(), "holds the index 6");
        factor.write(&[1.0_f32]).unwrap();
        scheduler.compute().unwrap();
        assert_eq!((rows.read::<f32>().unwrap(), scheduler.split_count()), (vec![11.0, 13.0], 2));
    });
}

#[test]
fn values_that_abort_a_quantizer_are_an_error() {
    in_each_release(|release| {
        let cpu = stock_cpu(release);
        let context = Context::new(cpu.core());
        let tensor = context.tensor(Type::IQ3_XXS, &[256]).unwrap();
        allocate(&context, &cpu);
        let scaled = |scale: f32| Vec::from_iter((0..256).map(|index| scale * (index as f32 * 1.7).sin()));
        for scale in [f32::NAN, f32::INFINITY, 1e15] {
            assert_refused(tensor.write_f32(&scaled(scale)), "IQ3_XXS cannot hold");
        }
        tensor.write_f32(&scaled(1e8)).unwrap();
    });
}

#[test]
fn a_result_that_lies_over_its_own_indices_is_an_error() {
    ggml_testkit::in_releases(&[ggml_testkit::Release("1.0.0")], |release| {
        let cpu = stock_cpu(release);
        let (context, buffer) = (Context::new(cpu.core()), cpu.buffer_type().unwrap().allocate(1024).unwrap());
        let ids = context.tensor(Type::I32, &[2]).unwrap();
        let rows = LOOKUPS[0](&context, &ids).unwrap();
        [&ids, &rows].into_iter().for_each(|tensor| tensor.place(&buffer, 0).unwrap());
        allocate(&context, &cpu);
        ids.write(&[1, 2]).unwrap();
        let graph = Graph::new(&[&rows]).unwrap();
        let scheduled = Scheduler::new(&[one_thread(&cpu)], &graph).map(drop);
        for outcome in [scheduled, one_thread(&cpu).compute(&graph)] {
            assert!(outcome.unwrap_err().to_string().contains("lies over its own indices"));
        }
    });
}
