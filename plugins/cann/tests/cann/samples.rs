//! Small graphs that between them use every aclnn operator that the plugin declares.

use ggml_host::{
    Attention, Context, Glu, Pool, Result, Rope, RopeMode, SoftMax, SortOrder, Tensor, Type, Unary, Window,
};

pub type Build = Box<dyn Fn(&Context) -> Result<Tensor>>;

fn floats(context: &Context, shape: &[usize]) -> Result<Tensor> {
    context.tensor(Type::F32, shape)
}

/// Each token chooses two of four experts, by the order of random scores.
pub fn experts(c: &Context, ty: Type, input: &Tensor) -> Result<Tensor> {
    let tokens = input.shape()[2];
    let order = c.argsort(&floats(c, &[4, tokens])?, SortOrder::Descending)?;
    let ids = c.view(&order, &[2, tokens], &[order.strides()[1]], 0)?;
    c.mul_mat_id(&c.tensor(ty, &[input.shape()[0], 32, 4])?, input, &ids)
}

/// Attention with ALiBi, and a head size that the operator needs padded.
pub fn attention(c: &Context) -> Result<Tensor> {
    let (k, v) = (c.tensor(Type::F16, &[8, 5, 2])?, c.tensor(Type::F16, &[8, 5, 2])?);
    let mask = c.tensor(Type::F16, &[5, 3])?;
    let mut settings = Attention::new(0.5, Some(&mask));
    settings.soft_max.max_bias = 8.0;
    c.flash_attention(&floats(c, &[8, 3, 4])?, &k, &v, settings)
}

pub fn add_then_norm(c: &Context, x: &Tensor) -> Result<Tensor> {
    c.rms_norm(&c.add(x, &floats(c, &x.shape())?)?, 1e-5)
}

/// Functions of one F32 tensor of shape `[32, 4, 3]`.
const OF_ONE_TENSOR: &[fn(&Context, &Tensor) -> Result<Tensor>] = &[
    |c, x| c.sub(x, &floats(c, &[32])?),
    |c, x| c.in_place().add(x, &floats(c, &[32])?),
    |c, x| c.in_place().mul(x, &floats(c, &[32])?),
    |c, x| c.div(x, &floats(c, &[32])?),
    |c, x| c.in_place().scale(x, 2.0, 0.5),
    |c, x| c.clamp(x, -0.5, 0.25),
    |c, x| c.leaky_relu(x, 0.1),
    |c, x| c.swiglu_oai(x, &floats(c, &x.shape())?, 1.702, 0.5),
    |c, x| c.norm(x, 1e-5),
    |c, x| c.l2_norm(x, 1e-5),
    |c, x| c.rms_norm(x, 1e-5),
    add_then_norm,
    |c, x| c.sum_rows(x),
    |c, x| c.mean(x),
    |c, x| c.cumsum(x),
    |c, x| c.cast(x, Type::F16),
    |c, x| c.concat(x, &floats(c, &[32, 1, 3])?, 1),
    |c, x| c.repeat(x, &[64, 4, 6]),
    |c, x| c.pad(x, [1, 2, 0, 0]),
    |c, x| c.set_rows(&floats(c, &[32, 6, 3])?, x, &c.tensor(Type::I64, &[4])?),
    |c, x| c.get_rows(&c.reshape(x, &[32, 12])?, &c.tensor(Type::I32, &[5])?),
    |c, x| c.get_rows(&c.reshape(x, &[1, 128, 3])?, &c.tensor(Type::I32, &[2, 3])?),
    |c, x| c.soft_max(x, SoftMax::new(0.5, Some(&c.tensor(Type::F16, &[32, 4])?))),
    |c, x| c.rope(x, &c.tensor(Type::I32, &[12])?, Rope::new(RopeMode::Sections([4, 6, 6, 0]), 32)),
    |c, x| c.mul_mat(&c.tensor(Type::F16, &[32, 8])?, x),
    |c, x| c.mul_mat(&c.tensor(Type::Q4_0, &[32, 8])?, x),
    |c, x| experts(c, Type::F16, &c.reshape(x, &[32, 2, 6])?),
    |c, x| experts(c, Type::Q8_0, &c.reshape(x, &[384])?),
    |c, x| c.im2col(&c.tensor(Type::F16, &[3, 2, 3])?, x, Window { stride: [2, 1], padding: [1, 1] }),
    |c, x| c.pool_2d(x, Pool::Max, [3, 2], Window { stride: [2, 1], padding: [1, 1] }),
    |c, x| c.pool_2d(x, Pool::Average, [3, 2], Window { stride: [2, 1], padding: [1, 1] }),
    |c, x| c.ssm_conv(x, &floats(c, &[4, 4])?),
];

pub fn all() -> Vec<Build> {
    let mut samples: Vec<Build> = vec![
        Box::new(attention),
        Box::new(|c| c.get_rows(&c.tensor(Type::Q4_0, &[32, 4])?, &c.tensor(Type::I32, &[3])?)),
    ];
    for &build in OF_ONE_TENSOR {
        samples.push(Box::new(move |c| build(c, &floats(c, &[32, 4, 3])?)));
    }
    for &function in Unary::ALL.iter().filter(|&&function| function != Unary::Round) {
        // The scale keeps the input positive for the logarithm and the root, and makes rounding it give more than 0.
        samples.push(Box::new(move |c| c.unary(function, &c.scale(&floats(c, &[32, 2])?, 2.0, 2.5)?)));
    }
    for &function in Glu::ALL {
        samples.push(Box::new(move |c| c.glu_halves(function, &floats(c, &[32, 2, 3, 2])?, false)));
    }
    samples
}
