//! The dot-product instructions that matmuls are built on.

use super::Isa;

/// Arithmetic on the two `i16` halves of each word, with which x86 CPUs without VNNI multiply bytes.
#[cfg(target_arch = "x86_64")]
pub trait Halves: super::Ints {
    /// Adds the halves, wrapping on overflow.
    fn add_halves(self, other: Self) -> Self;
    /// Multiplies the unsigned bytes of `self` by signed bytes, and adds adjacent products into a half. The sums must
    /// not overflow.
    fn dot_bytes(self, signed: Self) -> Self;
    /// Multiplies the halves, and adds each word's two products into an `i32`.
    fn dot_halves(self, other: Self) -> Self;
    /// Sign-extends the high byte of each half.
    fn high_bytes(self) -> Self;
}

/// The vector of words of an [`Extension`].
pub type IntsOf<E> = <<E as Extension>::Isa as Isa>::Ints;
/// The vector of floats of an [`Extension`].
#[cfg(target_arch = "x86_64")]
pub type FloatsOf<E> = <<E as Extension>::Isa as Isa>::Floats;

/// The token of instructions that work on the vectors of an [`Isa`], and that not every CPU with those vectors has.
pub trait Extension: Copy + Send + Sync + 'static {
    type Isa: Isa;

    /// # Safety
    /// The CPU must have the extension.
    unsafe fn assume(isa: Self::Isa) -> Self;
    fn isa(self) -> Self::Isa;
    /// Like [`Isa::run`], with the extension enabled too.
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R;
}

/// No extension: the instructions of `S` alone.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub struct Basic<S>(pub S);

#[cfg(target_arch = "x86_64")]
impl<S: Isa> Extension for Basic<S> {
    type Isa = S;

    #[inline(always)]
    unsafe fn assume(isa: S) -> Self {
        Self(isa)
    }

    #[inline(always)]
    fn isa(self) -> S {
        self.0
    }

    #[inline(always)]
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.0.run(kernel)
    }
}

/// An instruction that multiplies bytes and accumulates in 32 bits.
pub trait DotBytes: Extension {
    /// Whether the instruction reads the weights as signed bytes. It always reads the activations so.
    const SIGNED_WEIGHTS: bool;
    /// Tokens in a register tile of two row groups.
    const TILE_TOKENS: usize;

    /// Adds to each word of `sums` the four products of that word's bytes.
    fn dot(self, sums: IntsOf<Self>, weights: IntsOf<Self>, activations: IntsOf<Self>) -> IntsOf<Self>;
}

/// An instruction that multiplies small matrices of bytes: two weight rows by two tokens, eight elements deep.
#[cfg(target_arch = "aarch64")]
pub trait DotMatrices: DotBytes {
    /// Rearranges two consecutive words of weights for [`dot_matrices`](Self::dot_matrices).
    fn arrange(self, weights: [IntsOf<Self>; 2]) -> [IntsOf<Self>; 2];
    /// Converts two tokens' sums to or from the order in which [`dot_matrices`](Self::dot_matrices) keeps them.
    fn swap_sums(self, sums: [IntsOf<Self>; 2]) -> [IntsOf<Self>; 2];
    /// Adds to `sums` the products of arranged `weights` with eight activations of each of two tokens.
    fn dot_matrices(self, sums: [IntsOf<Self>; 2], weights: [IntsOf<Self>; 2], tokens: [u64; 2]) -> [IntsOf<Self>; 2];
}

/// An instruction that multiplies BF16 values and accumulates in F32.
#[cfg(target_arch = "x86_64")]
pub trait DotBf16: Extension {
    /// Adds to each lane of `sums` the two products of that lane's BF16 halves.
    fn dot_bf16(self, sums: FloatsOf<Self>, left: IntsOf<Self>, right: IntsOf<Self>) -> FloatsOf<Self>;
}
