//! SUM_ROWS, MEAN, CUMSUM and ARGSORT.

use super::operand::{COLUMNS, is_float};
use super::unary::Function;
use super::{Kernel, kernel};
use crate::acl::{DataType, Operator, Operators};
use ggml_plugin_sdk::Tensor;
use ggml_plugin_sdk::op::{ReduceOp, SortOrder};

const AXIS: i64 = COLUMNS as i64;

pub fn rows<'g>(op: ReduceOp, x: Tensor<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    let function = match op {
        ReduceOp::Sum => Function::new(&[Operator::ReduceSum], |l, x, out| l.sum(x, &[AXIS], true, out.ty(), out)),
        ReduceOp::Mean => Function::new(&[Operator::Mean], |l, x, out| l.mean(x, &[AXIS], true, out.ty(), out)),
        _ => return None,
    };
    function.into_kernel(x, out)
}

pub fn cumulative_sum<'g>(x: Tensor<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    Function::new(&[Operator::Cumsum], |l, x, out| l.cumulative_sum(x, AXIS, out.ty(), out)).into_kernel(x, out)
}

pub fn argsort<'g>(x: Tensor<'g>, order: SortOrder, out: Tensor<'g>) -> Option<Kernel<'g>> {
    if !is_float(x) {
        return None;
    }
    kernel(&[Operator::Argsort], move |launcher| {
        let (x, out) = (launcher.array(x)?, launcher.array(out)?);
        let x = launcher.converted(&x, DataType::F32)?;
        launcher.with_output(&out, DataType::I64, &[&x], |launcher, out| {
            launcher.argsort(&x, AXIS, order == SortOrder::Descending, out)
        })
    })
}
