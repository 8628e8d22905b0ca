//! The index arithmetic of a sliding window in up to three dimensions, shared by all convolutions and pooling.

use ggml_plugin_sdk::op::Window;

/// A window sliding over a plane, which is one channel of one input. A tap is an element of the window, and a position
/// is a place where the window is applied.
///
/// Taps, positions and the plane's elements all have flat indices, with the width varying fastest.
pub struct Sliding {
    windows: [Window; 3],
    positions: [usize; 3],
    lengths: [usize; 3],
}

impl Sliding {
    /// Takes one window for each dimension. `positions` and `lengths` are the sizes of the output and of the plane in
    /// those dimensions; further entries are ignored.
    pub fn new(windows: impl IntoIterator<Item = Window>, positions: &[usize], lengths: &[usize]) -> Self {
        let mut sliding = Self { windows: [Window::POINT; 3], positions: [1; 3], lengths: [1; 3] };
        for (dim, window) in windows.into_iter().enumerate() {
            (sliding.windows[dim], sliding.positions[dim], sliding.lengths[dim]) =
                (window, positions[dim], lengths[dim]);
        }
        sliding
    }

    /// A 1D window, or a 2D one if `down` is given.
    pub fn flat(across: Window, down: Option<Window>, positions: &[usize], lengths: &[usize]) -> Self {
        Self::new(std::iter::once(across).chain(down), positions, lengths)
    }

    pub fn tap_count(&self) -> usize {
        self.windows.iter().map(|window| window.size).product()
    }

    pub fn position_count(&self) -> usize {
        self.positions.iter().product()
    }

    pub fn plane_len(&self) -> usize {
        self.lengths.iter().product()
    }

    /// Plane number `number` of several that are stored consecutively.
    pub fn plane<'a>(&self, planes: &'a [f64], number: usize) -> &'a [f64] {
        &planes[number * self.plane_len()..][..self.plane_len()]
    }

    /// The `(tap, plane element)` pairs of the window at one position, leaving out the taps that fall on padding.
    pub fn taps(&self, position: usize) -> impl Iterator<Item = (usize, usize)> {
        let [across, down, _] = self.positions;
        let position = [position % across, position / across % down, position / across / down];
        let along = move |dim: usize, (outer_tap, outer_element): (usize, usize)| {
            let (window, length) = (self.windows[dim], self.lengths[dim]);
            (0..window.size).filter_map(move |tap| {
                let element = window.source(position[dim], tap, length)?;
                Some((outer_tap * window.size + tap, outer_element * length + element))
            })
        };
        along(2, (0, 0)).flat_map(move |outer| along(1, outer)).flat_map(move |outer| along(0, outer))
    }

    /// Adds `value(position, tap)` to the element under each tap, at every position.
    pub fn scatter(&self, plane: &mut [f64], value: impl Fn(usize, usize) -> f64) {
        for position in 0..self.position_count() {
            self.taps(position).for_each(|(tap, element)| plane[element] += value(position, tap));
        }
    }
}
