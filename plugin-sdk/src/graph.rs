//! The graph that a stream is asked to compute.

use crate::liveness::Accesses;
use crate::{Error, Node, Output, Result, Tensor, View, ViewMut};
use ggml_plugin_abi::{Core, sys};
use std::cell::OnceCell;
use std::marker::PhantomData;
use std::num::NonZeroU64;

/// A graph, or one of the scheduler's splits of it, borrowed for one callback.
///
/// A `Graph` also grants access to its tensors' data in system memory. Views borrow from it, so the borrow checker
/// ensures that a result is never written while a view that may overlap it exists.
pub struct Graph<'g> {
    core: &'static Core,
    raw: *mut sys::ggml_cgraph,
    pub(crate) abort: AbortCallback,
    /// The graph's memory accesses, computed on the first call of [`Self::reads_before_overwrite`].
    pub(crate) accesses: OnceCell<Accesses>,
    borrow: PhantomData<fn(&'g ()) -> &'g ()>,
}

/// The application's function for stopping a graph early.
#[derive(Clone, Copy, Default)]
pub(crate) struct AbortCallback {
    pub function: sys::ggml_abort_callback,
    pub data: *mut std::ffi::c_void,
}

// SAFETY: ggml calls an abort callback on whichever thread computes the graph, so the application must allow any
// thread.
unsafe impl Send for AbortCallback {}

impl<'g> Graph<'g> {
    /// Wraps one of the core's graphs.
    ///
    /// # Safety
    /// The graph and its tensors are live for `'g`. While a view of a tensor exists, nothing else writes the tensor's
    /// memory, or reads it if it is a result.
    pub unsafe fn from_raw(core: &'static Core, raw: *mut sys::ggml_cgraph) -> Self {
        Self { core, raw, abort: AbortCallback::default(), accesses: OnceCell::new(), borrow: PhantomData }
    }

    /// The underlying ggml pointer.
    pub fn as_raw(&self) -> *mut sys::ggml_cgraph {
        self.raw
    }

    /// The nodes to compute, decoded and in order.
    ///
    /// This leaves out views and empty results. If the core has the COMPUTE flag, it also leaves out branches that are
    /// not selected.
    pub fn nodes(&self) -> impl Iterator<Item = Node<'g>> + use<'g> {
        self.selected().filter_map(Node::decode)
    }

    fn selected(&self) -> impl Iterator<Item = Tensor<'g>> + use<'g> {
        let selects = self.core.quirks().compute_flag;
        self.tensors()
            .filter(move |tensor| !selects || tensor.fields().flags & sys::GGML_TENSOR_FLAG_COMPUTE != 0)
            .filter(|tensor| !tensor.is_empty())
    }

    /// The result tensor of every node, including the nodes that [`nodes`](Self::nodes) leaves out.
    pub fn tensors(&self) -> impl Iterator<Item = Tensor<'g>> + use<'g> {
        let (core, raw) = (self.core, self.raw);
        // SAFETY: `from_raw` requires the graph and its tensors to be live for `'g`, and each index is below the node
        // count.
        unsafe {
            (0..(core.api().ggml_graph_n_nodes)(raw))
                .filter_map(move |index| Tensor::from_raw(core, (core.api().ggml_graph_node)(raw, index)))
        }
    }

    /// Fails with [`Error::Aborted`] if the application's abort callback asks to stop. See
    /// [`Slots::abort_callback`](crate::Slots::abort_callback).
    pub fn check_abort(&self) -> Result<()> {
        // SAFETY: the application supplied the function with this data, and keeps both valid while the callback is set.
        let stop = self.abort.function.is_some_and(|function| unsafe { function(self.abort.data) });
        if stop { Err(Error::Aborted) } else { Ok(()) }
    }

    /// An ID that changes whenever the application rebuilds or re-splits the graph. `None` if the core provides no such
    /// ID.
    pub fn uid(&self) -> Option<NonZeroU64> {
        // SAFETY: the graph is live, and `graph_uid` is set only for a core whose graphs have the fields of
        // `ggml_cgraph_b`.
        let uid = self.core.quirks().graph_uid.then(|| unsafe { (*self.raw.cast::<sys::ggml_cgraph_b>()).uid });
        uid.and_then(NonZeroU64::new)
    }

    /// How many nodes read a tensor directly, including nodes in other splits. `None` if the core does not reveal that.
    ///
    /// The count misses the application's own reads, so use [`is_intermediate`](Self::is_intermediate) to decide on
    /// fusion.
    pub fn use_count(&self, tensor: Tensor<'g>) -> Option<u32> {
        // SAFETY: `from_raw` requires a live graph of this core.
        unsafe { self.core.quirks().use_count(self.raw, tensor.as_raw()) }
    }

    /// How many times later nodes read a node's result before they overwrite all of it. Each source that overlaps the
    /// result counts as one read, even through a view.
    ///
    /// Returns `None` if any byte of the result may survive to the end of the graph. The result must then be written,
    /// whatever its flags and use count say, because applications read tensors that they have not flagged as outputs.
    /// Given `Some`, a fused kernel that performs all of those reads may skip the write.
    ///
    /// The answer depends only on the nodes' [fingerprints](Node::fingerprint), and is `None` before the tensors are
    /// allocated.
    pub fn reads_before_overwrite(&self, result: Tensor<'g>) -> Option<usize> {
        self.accesses.get_or_init(|| Accesses::of(self.selected())).reads_before_overwrite(result)
    }

    /// Whether a kernel that fuses a node with its reader may skip writing the node's result, because the result is
    /// read once and then [overwritten](Self::reads_before_overwrite).
    ///
    /// The allocator may have placed the fused kernel's output over one of its inputs, so check for
    /// [overlap](Tensor::overlaps) too.
    pub fn is_intermediate(&self, tensor: Tensor<'g>) -> bool {
        self.reads_before_overwrite(tensor) == Some(1)
    }

    /// Returns a read-only view of a tensor. Fails unless the tensor is in system memory.
    pub fn view(&self, tensor: Tensor<'g>) -> Result<View<'_>> {
        // SAFETY: a writable view borrows the graph mutably, so none exists while this view borrows it, and `from_raw`
        // rules out other writers.
        unsafe { host_view(tensor) }
    }

    /// Returns a writable view of a result, and read-only views of some sources. All must be in system memory. A source
    /// that overlaps the result is copied first, so it keeps its old values while the result is written.
    ///
    /// `sources` is a [`Tensor`], an `Option` of one, or an array or tuple of those. Pass `()` for no sources.
    pub fn views<'v, S: Sources<'g>>(
        &'v mut self,
        output: Output<'g>,
        sources: S,
    ) -> Result<(ViewMut<'v>, S::Views<'v>)> {
        let views = sources.map(&mut |source| {
            // SAFETY: `&mut self` rules out earlier views. If the source overlaps the result, its view is replaced by a
            // copy before anything is written.
            let view = unsafe { host_view(source) }?;
            Ok(if source.overlaps(&output) { view.to_copy() } else { view })
        })?;
        let geometry = output.geometry();
        if geometry.is_empty() {
            return Ok((ViewMut::new(geometry, &mut [])?, views));
        }
        // SAFETY: `host_ptr` checked that the result is in system memory, an `Output` is writable, and each source that
        // overlaps it was copied above.
        let bytes = unsafe { std::slice::from_raw_parts_mut(output.host_ptr()?.as_ptr(), geometry.byte_len()) };
        Ok((ViewMut::new(geometry, bytes)?, views))
    }

    /// Like [`views`](Self::views), but the result is initialized with the values of `start`, which must have the same
    /// type and shape.
    ///
    /// If ggml computes the node in place, `start` and the result are the same memory, and nothing is copied.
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

/// Views a tensor's data, or fails if it is not in system memory.
///
/// # Safety
/// The tensor's data stays allocated, and nothing writes it, during `'v`.
unsafe fn host_view<'v>(tensor: Tensor<'_>) -> Result<View<'v>> {
    let geometry = tensor.geometry();
    if geometry.is_empty() {
        return View::new(geometry, &[]);
    }
    // SAFETY: `host_ptr` checked that the tensor's `byte_len` bytes are in system memory, and the caller rules out
    // writes during `'v`.
    View::new(geometry, unsafe { std::slice::from_raw_parts(tensor.host_ptr()?.as_ptr(), geometry.byte_len()) })
}

/// A collection of tensors, which [`Graph::views`] maps to a collection of views with the same structure.
pub trait Sources<'g> {
    /// The same structure, with a [`View`] in place of each tensor.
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
