//! Moves elements between two strided layouts. CPY, CONCAT, REPEAT and PAD differ only in the axes that they describe.

use crate::plan::{Plan, Worker};
use crate::strided::Strided;
use ggml_plugin_sdk::{Geometry, Result, Type};

/// The most elements in a tile.
const TILE: usize = 4096;
/// The length of a tile's lines in a transposition, which keeps the cache lines of both sides in use.
const TRANSPOSED_LINE: usize = 64;
/// Lines that are not packed are moved in strips of this many elements. Each element may lie in the same set of an
/// 8-way cache.
const STRIP: usize = 8;

/// The size of an element of the types that a transfer can move.
pub fn element_size(ty: Type) -> Option<usize> {
    match ty {
        Type::F32 | Type::I32 => Some(4),
        Type::F16 | Type::BF16 | Type::I16 => Some(2),
        _ => None,
    }
}

/// One loop of a transfer: its length, and the bytes by which the source and the destination advance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Axis {
    pub len: usize,
    pub from: isize,
    pub to: isize,
}

impl Axis {
    const POINT: Self = Self { len: 1, from: 0, to: 0 };

    /// The axes that copy a block of `shape` between two tensors.
    pub fn of_block(shape: [usize; 4], from: &Geometry, to: &Geometry) -> [Self; 4] {
        let (from, to) = (from.strides(), to.strides());
        std::array::from_fn(|dim| Self { len: shape[dim], from: from[dim] as isize, to: to[dim] as isize })
    }

    /// The axes that copy all elements in order between tensors of any two shapes. `None` if a row of one tensor
    /// straddles a gap in the other.
    pub fn in_order(from: &Geometry, to: &Geometry) -> Option<Vec<Self>> {
        let [from, to] = [from, to].map(|side| merged(Self::of_block(side.shape(), side, side)));
        let (mut from, mut to) = (from.into_iter(), to.into_iter());
        let (mut source, mut target, mut axes) = (from.next(), to.next(), Vec::new());
        while let (Some(a), Some(b)) = (source, target) {
            let len = a.len.min(b.len);
            if !a.len.max(b.len).is_multiple_of(len) {
                return None;
            }
            axes.push(Self { len, from: a.from, to: b.to });
            source = a.in_steps_of(len).or_else(|| from.next());
            target = b.in_steps_of(len).or_else(|| to.next());
        }
        Some(axes)
    }

    /// The outer loop that remains when an inner loop takes `len` elements, if any does.
    fn in_steps_of(self, len: usize) -> Option<Self> {
        (self.len > len).then(|| Self {
            len: self.len / len,
            from: self.from * len as isize,
            to: self.to * len as isize,
        })
    }
}

/// Drops the axes of length 1, and joins each axis that continues the one before it.
fn merged(axes: impl IntoIterator<Item = Axis>) -> Vec<Axis> {
    let mut merged = Vec::<Axis>::new();
    for axis in axes.into_iter().filter(|axis| axis.len > 1) {
        match merged.last_mut() {
            Some(last) if [last.from, last.to].map(|step| step * last.len as isize) == [axis.from, axis.to] => {
                last.len *= axis.len;
            }
            _ => merged.push(axis),
        }
    }
    merged
}

/// A rectangle of elements: `lines`, each of which runs `along`.
#[derive(Clone, Copy)]
pub struct Tile {
    pub from: *mut u8,
    pub to: *mut u8,
    pub along: Axis,
    pub lines: Axis,
}

impl Tile {
    /// A tile of one line.
    pub fn line(from: *mut u8, to: *mut u8, along: Axis) -> Self {
        Self { from, to, along, lines: Axis::POINT }
    }

    /// The same tile, `steps` further along an axis.
    pub fn advanced(self, axis: Axis, steps: usize) -> Self {
        let steps = steps as isize;
        Self {
            from: self.from.wrapping_offset(steps * axis.from),
            to: self.to.wrapping_offset(steps * axis.to),
            ..self
        }
    }

    /// Copies the elements, which have `size` bytes: 2 or 4.
    ///
    /// # Safety
    /// Every element must be readable in the source and writable in the destination.
    pub unsafe fn move_elements(self, size: usize) {
        let is_packed = [self.along.from, self.along.to] == [size as isize; 2];
        // SAFETY: the caller guarantees the elements, and a packed line has no other bytes.
        unsafe {
            if is_packed && self.along.len > STRIP {
                let lines = (0..self.lines.len).map(|line| self.advanced(self.lines, line));
                lines.for_each(|line| std::ptr::copy(line.from, line.to, self.along.len * size));
            } else if size == 4 {
                self.move_strips::<u32>();
            } else {
                self.move_strips::<u16>();
            }
        }
    }

    /// # Safety
    /// Every element must be readable in the source and writable in the destination, as a `T`.
    unsafe fn move_strips<T: Copy>(self) {
        for first in (0..self.along.len).step_by(STRIP) {
            let (strip, len) = (self.advanced(self.along, first), STRIP.min(self.along.len - first));
            for line in (0..self.lines.len).map(|line| strip.advanced(self.lines, line)) {
                for Self { from, to, .. } in (0..len).map(|at| line.advanced(self.along, at)) {
                    // SAFETY: this is an element of the tile, which the caller guarantees.
                    unsafe { *to.cast::<T>() = *from.cast::<T>() };
                }
            }
        }
    }
}

/// Whether every element that `axes`, as lengths and strides, reach from the one at `first` starts within `tensor`.
fn stays_within(tensor: &Strided, first: [usize; 4], axes: impl Iterator<Item = (usize, isize)>) -> bool {
    let reach = axes.map(|(len, stride)| len.saturating_sub(1) as isize * stride);
    let (back, forth) = reach.fold((0, 0), |(back, forth), reach| (back + reach.min(0), forth + reach.max(0)));
    let start = tensor.element::<u8>(first).addr();
    [back, forth].into_iter().all(|offset| tensor.span().contains(&start.wrapping_add_signed(offset)))
}

/// Elements to take from one tensor to another.
pub struct Transfer {
    source: Strided,
    target: Strided,
    /// The indices of the first element in the source and in the target.
    firsts: [[usize; 4]; 2],
    /// At least two. Tiles span the first two.
    axes: Vec<Axis>,
}

impl Transfer {
    /// Panics if the axes leave either tensor. They must reach no element of the target twice.
    pub fn new(
        (source, from): (Strided, [usize; 4]),
        (target, to): (Strided, [usize; 4]),
        axes: impl IntoIterator<Item = Axis>,
    ) -> Self {
        let mut axes = Vec::from_iter(axes);
        assert!(stays_within(&source, from, axes.iter().map(|axis| (axis.len, axis.from))));
        assert!(stays_within(&target, to, axes.iter().map(|axis| (axis.len, axis.to))));
        axes.sort_by_key(|axis| axis.to);
        let mut axes = merged(axes);
        // Lines follow the target's memory. The second axis follows the source's, in case the two differ.
        if let Some(closest) = (1..axes.len()).min_by_key(|&index| axes[index].from.abs()) {
            axes[1..=closest].rotate_right(1);
        }
        axes.resize(axes.len().max(2), Axis::POINT);
        Self { source, target, firsts: [from, to], axes }
    }

    /// Adds a step that moves the elements unchanged. Both tensors must have one type with an [`element_size`].
    pub fn plan_move(self, plan: &mut Plan) {
        let size = element_size(self.target.ty()).expect("other types were declined");
        self.plan(plan, move |tile, _| {
            // SAFETY: the tile lies within both tensors, and only this task writes its elements.
            unsafe { tile.move_elements(size) };
            Ok(())
        });
    }

    /// Adds a step that calls `run` for each tile.
    pub fn plan(self, plan: &mut Plan, run: impl Fn(Tile, &mut Worker<'_>) -> Result<()> + Send + Sync + 'static) {
        let (along, lines) = (self.axes[0], self.axes[1]);
        let is_transposed = lines.from != 0 && lines.from.abs() < along.from.abs();
        let width = along.len.min(if is_transposed { TRANSPOSED_LINE.max(TILE / lines.len) } else { TILE });
        let height = lines.len.min(TILE / width);
        let outer = self.axes[2..].iter().map(|axis| axis.len).product();
        let shape = [width * height, along.len.div_ceil(width), lines.len.div_ceil(height), outer];
        let access = ([self.source.span()], self.target.span());
        plan.add_rows(access, shape, move |[across, down, mut outer], worker| {
            let (column, line) = (across * width, down * height);
            let mut tile = Tile {
                from: self.source.element(self.firsts[0]),
                to: self.target.element(self.firsts[1]),
                along: Axis { len: width.min(along.len - column), ..along },
                lines: Axis { len: height.min(lines.len - line), ..lines },
            };
            for &axis in &self.axes[2..] {
                (tile, outer) = (tile.advanced(axis, outer % axis.len), outer / axis.len);
            }
            run(tile.advanced(along, column).advanced(lines, line), worker)
        });
    }
}
