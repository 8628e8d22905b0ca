//! The graph that a stream is asked to compute.

use crate::liveness::Accesses;
use crate::{Error, Node, Output, Result, Tensor, View, ViewMut};
use ggml_plugin_abi::{Core, sys};
use std::cell::OnceCell;
use std::marker::PhantomData;
use std::num::NonZeroU64;

/// A graph, or one split of it, borrowed for one callback.
///
/// It also stands for the right to touch its tensors in system memory: views borrow from it,
/// so a result is never written while something else that may overlap it is in view.
pub struct Graph<'g> {
    core: &'static Core,
    raw: *mut sys::ggml_cgraph,
    pub(crate) abort: AbortCallback,
    /// Built for the first question about fusion.
    pub(crate) accesses: OnceCell<Accesses>,
    borrow: PhantomData<fn(&'g ()) -> &'g ()>,
}

/// The application's function for stopping a graph early.
#[derive(Clone, Copy, Default)]
pub(crate) struct AbortCallback {
    pub function: sys::ggml_abort_callback,
    pub data: *mut std::ffi::c_void,
}

// SAFETY: ggml calls it on whichever thread computes.
unsafe impl Send for AbortCallback {}

impl<'g> Graph<'g> {
    /// Wraps one of the core's graphs.
    ///
    /// # Safety
    /// The graph and its tensors live for `'g`. While a view exists nothing else writes their memory,
    /// nor reads that of a result.
    pub unsafe fn from_raw(core: &'static Core, raw: *mut sys::ggml_cgraph) -> Self {
        Self { core, raw, abort: AbortCallback::default(), accesses: OnceCell::new(), borrow: PhantomData }
    }

    /// The core's pointer.
    pub fn as_raw(&self) -> *mut sys::ggml_cgraph {
        self.raw
    }

    /// The nodes to compute, in order and decoded.
    ///
    /// Views, empty results and, where the core has the COMPUTE flag, branches that are not selected are left out.
    pub fn nodes(&self) -> impl Iterator<Item = Node<'g>> + use<'g> {
        self.selected().filter_map(Node::decode)
    }

    fn selected(&self) -> impl Iterator<Item = Tensor<'g>> + use<'g> {
        let selects = self.core.quirks().compute_flag;
        self.tensors()
            .filter(move |tensor| !selects || tensor.fields().flags & sys::GGML_TENSOR_FLAG_COMPUTE != 0)
            .filter(|tensor| !tensor.is_empty())
    }

    /// Every node's tensor, whether or not it needs work.
    pub fn tensors(&self) -> impl Iterator<Item = Tensor<'g>> + use<'g> {
        let (core, raw) = (self.core, self.raw);
        // SAFETY: the graph is live for `'g`, and so is each of its nodes.
        unsafe {
            (0..(core.api().ggml_graph_n_nodes)(raw))
                .filter_map(move |index| Tensor::from_raw(core, (core.api().ggml_graph_node)(raw, index)))
        }
    }

    /// [`Error::Aborted`] if the application wants to stop. See [`Slots::abort_callback`](crate::Slots::abort_callback).
    pub fn check_abort(&self) -> Result<()> {
        // SAFETY: the application keeps its callback valid while it is set.
        let stop = self.abort.function.is_some_and(|function| unsafe { function(self.abort.data) });
        if stop { Err(Error::Aborted) } else { Ok(()) }
    }

    /// A number that changes whenever the application builds or splits the graph anew, where the core has one.
    pub fn uid(&self) -> Option<NonZeroU64> {
        // SAFETY: the field exists where the quirk says so.
        let uid = self.core.quirks().graph_uid.then(|| unsafe { (*self.raw.cast::<sys::ggml_cgraph_b>()).uid });
        uid.and_then(NonZeroU64::new)
    }

    /// How many nodes read a tensor directly, those in other splits too. `None` where that cannot be told.
    ///
    /// The application is not counted, so fuse by [`is_intermediate`](Self::is_intermediate) instead.
    pub fn use_count(&self, tensor: Tensor<'g>) -> Option<u32> {
        // SAFETY: the graph is live and belongs to this core.
        unsafe { self.core.quirks().use_count(self.raw, tensor.as_raw()) }
    }

    /// How often later nodes read a node's result, if they go on to overwrite all of it. Each source of a node that
    /// overlaps the result is one read, also through a view.
    ///
    /// `None` if any byte may outlast the graph. The result then has to be written, whatever its flags and use count
    /// say, because applications read tensors that they have not flagged as outputs. With `Some`, a fused kernel that
    /// performs all of those reads may skip the write. The answer depends only on the nodes'
    /// [fingerprints](Node::fingerprint), and is `None` before the tensors have memory.
    pub fn reads_before_overwrite(&self, result: Tensor<'g>) -> Option<usize> {
        self.accesses.get_or_init(|| Accesses::of(self.selected())).reads_before_overwrite(result)
    }

    /// Whether a kernel that fuses a node with its reader may leave the node's result unwritten: the result is read
    /// once and then [overwritten](Self::reads_before_overwrite).
    ///
    /// The allocator may have given the fused kernel's result the memory of one of its inputs: check for overlap.
    pub fn is_intermediate(&self, tensor: Tensor<'g>) -> bool {
        self.reads_before_overwrite(tensor) == Some(1)
    }

    /// A tensor in system memory, to read.
    pub fn view(&self, tensor: Tensor<'g>) -> Result<View<'_>> {
        // SAFETY: a mutable view needs `&mut self`, so none exists.
        unsafe { host_view(tensor) }
    }

    /// A result and some sources in system memory. A source that overlaps the result is copied first.
    ///
    /// `sources` is a [`Tensor`], an `Option` of one, or an array or tuple of those. `()` asks for none.
    pub fn views<'v, S: Sources<'g>>(
        &'v mut self,
        output: Output<'g>,
        sources: S,
    ) -> Result<(ViewMut<'v>, S::Views<'v>)> {
        let views = sources.map(&mut |source| {
            // SAFETY: `&mut self` rules out earlier views, and one that the result overlaps ends here.
            let view = unsafe { host_view(source) }?;
            Ok(if source.overlaps(&output) { view.to_copy() } else { view })
        })?;
        let geometry = output.geometry();
        if geometry.is_empty() {
            return Ok((ViewMut::new(geometry, &mut [])?, views));
        }
        // SAFETY: the result is in system memory, writable, and no view above borrows any of it.
        let bytes = unsafe { std::slice::from_raw_parts_mut(output.host_ptr()?.as_ptr(), geometry.byte_len()) };
        Ok((ViewMut::new(geometry, bytes)?, views))
    }

    /// As [`views`](Self::views), with the result holding the values of `start`, which has its type and shape.
    ///
    /// Where ggml computes in place the two are the same memory, and nothing is copied.
    pub fn views_in_place<'v, S: Sources<'g>>(
        &'v mut self,
        output: Output<'g>,
        start: Tensor<'g>,
        sources: S,
    ) -> Result<(ViewMut<'v>, S::Views<'v>)> {
        if (start.ty(), start.shape()) != (output.ty(), output.shape()) {
            return Err(Error::Failed(format!("{start:?} cannot be the start of {:?}", *output)));
        }
        let same =
            start.overlaps(&output) && (start.address(), start.strides()) == (output.address(), output.strides());
        let (mut result, (start, views)) = self.views(output, ((!same).then_some(start), sources))?;
        if let Some(start) = start {
            result.copy_from(&start);
        }
        Ok((result, views))
    }
}

/// # Safety
/// Nothing writes the tensor's memory during `'v`.
unsafe fn host_view<'v>(tensor: Tensor<'_>) -> Result<View<'v>> {
    let geometry = tensor.geometry();
    if geometry.is_empty() {
        return View::new(geometry, &[]);
    }
    // SAFETY: the tensor is allocated in system memory, and the caller's contract.
    View::new(geometry, unsafe { std::slice::from_raw_parts(tensor.host_ptr()?.as_ptr(), geometry.byte_len()) })
}

/// Some tensors, in a shape that [`Graph::views`] gives back with a view in place of each.
pub trait Sources<'g> {
    /// The same shape, of views.
    type Views<'v>;

    /// Replaces each tensor with a view of it.
    fn map<'v>(self, view: &mut impl FnMut(Tensor<'g>) -> Result<View<'v>>) -> Result<Self::Views<'v>>;
}

impl<'g> Sources<'g> for Tensor<'g> {
    type Views<'v> = View<'v>;

    fn map<'v>(self, view: &mut impl FnMut(Tensor<'g>) -> Result<View<'v>>) -> Result<View<'v>> {
        view(self)
    }
}

impl<'g, S: Sources<'g>> Sources<'g> for Option<S> {
    type Views<'v> = Option<S::Views<'v>>;

    fn map<'v>(self, view: &mut impl FnMut(Tensor<'g>) -> Result<View<'v>>) -> Result<Self::Views<'v>> {
        Option::map(self, |sources| sources.map(view)).transpose()
    }
}

impl<'g, S: Sources<'g>, const N: usize> Sources<'g> for [S; N] {
    type Views<'v> = [S::Views<'v>; N];

    fn map<'v>(self, view: &mut impl FnMut(Tensor<'g>) -> Result<View<'v>>) -> Result<Self::Views<'v>> {
        let views = self.into_iter().map(|sources| sources.map(view)).collect::<Result<Vec<_>>>()?;
        Ok(views.try_into().unwrap_or_else(|_| unreachable!("one view for each source")))
    }
}

impl<'g> Sources<'g> for () {
    type Views<'v> = ();

    fn map<'v>(self, _: &mut impl FnMut(Tensor<'g>) -> Result<View<'v>>) -> Result<()> {
        Ok(())
    }
}

macro_rules! tuple_sources {
    ($(($($name:ident $index:tt),+))*) => {$(
        impl<'g, $($name: Sources<'g>),+> Sources<'g> for ($($name,)+) {
            type Views<'v> = ($($name::Views<'v>,)+);

            fn map<'v>(self, view: &mut impl FnMut(Tensor<'g>) -> Result<View<'v>>) -> Result<Self::Views<'v>> {
                Ok(($(self.$index.map(view)?,)+))
            }
        }
    )*};
}
tuple_sources!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
