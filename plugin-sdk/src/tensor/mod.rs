//! Tensors as a backend sees them: their metadata, their location in a buffer, and views of their data.

mod geometry;
mod view;

pub use geometry::Geometry;
pub use view::{Element, View, ViewMut};

use crate::{Buffer, BufferTypeRef, Error, Result, glue};
use ggml_plugin_abi::{BufferUsage, Core, Type, TypeInfo, sys};
use std::borrow::Cow;
use std::ffi::CStr;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;

/// One of the application's tensors, borrowed for one callback. Two values are equal if they refer to the same tensor.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    raw: NonNull<sys::ggml_tensor>,
    core: &'static Core,
    borrow: PhantomData<&'a sys::ggml_tensor>,
}

// SAFETY: a `Tensor` only reads the tensor's metadata, which stays valid for the borrow on whichever thread reads it.
unsafe impl Send for Tensor<'_> {}
// SAFETY: a `Tensor` only reads the tensor's metadata, and `from_raw` requires that nothing changes it meanwhile.
unsafe impl Sync for Tensor<'_> {}

impl<'a> Tensor<'a> {
    /// Wraps one of the core's tensors. Returns `None` for NULL.
    ///
    /// # Safety
    /// The tensor, the tensors that it refers to and their buffers are live for `'a`, and their fields do not change.
    pub unsafe fn from_raw(core: &'static Core, raw: *const sys::ggml_tensor) -> Option<Self> {
        NonNull::new(raw.cast_mut()).map(|raw| Self { raw, core, borrow: PhantomData })
    }

    /// The underlying ggml pointer, which also identifies the tensor within one graph.
    pub fn as_raw(&self) -> *mut sys::ggml_tensor {
        self.raw.as_ptr()
    }

    pub(crate) fn fields(&self) -> &'a sys::ggml_tensor {
        // SAFETY: `from_raw` requires that the tensor is live and its fields unchanged for `'a`.
        unsafe { self.raw.as_ref() }
    }

    pub(crate) fn core(&self) -> &'static Core {
        self.core
    }

    pub(crate) fn related(&self, raw: *const sys::ggml_tensor) -> Option<Self> {
        // SAFETY: every caller passes a pointer from this tensor's own fields, and `from_raw` requires those tensors to
        // be live for `'a` too.
        unsafe { Self::from_raw(self.core, raw) }
    }

    /// The tensor's name, which need not be unique.
    pub fn name(&self) -> Cow<'a, str> {
        // SAFETY: the tensor is live for `'a`, and the core returns the NUL-terminated name that is stored inside it.
        unsafe { CStr::from_ptr((self.core.api().ggml_get_name)(self.as_raw())) }.to_string_lossy()
    }

    /// The element type.
    pub fn ty(&self) -> Type {
        Type(self.fields().r#type)
    }

    /// The number of elements along each dimension, innermost first: ggml's `ne`.
    pub fn shape(&self) -> [usize; 4] {
        self.fields().ne.map(|length| length as usize)
    }

    /// The stride of each dimension in bytes: ggml's `nb`.
    pub fn strides(&self) -> [usize; 4] {
        self.fields().nb
    }

    /// The tensor's type, shape and strides.
    pub fn geometry(&self) -> Geometry {
        // SAFETY: the type comes from one of the core's own tensors, so the core has it.
        let info = unsafe { TypeInfo::new(self.core, self.ty()) };
        Geometry { info, shape: self.shape(), strides: self.strides() }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether the tensor has no elements. An empty tensor may have no buffer.
    pub fn is_empty(&self) -> bool {
        // A copy, because `ne` may be misaligned with 32-bit pointers.
        { self.fields().ne }.contains(&0)
    }

    /// See [`Geometry::byte_len`].
    pub fn byte_len(&self) -> usize {
        self.geometry().byte_len()
    }

    /// See [`Geometry::is_contiguous`].
    pub fn is_contiguous(&self) -> bool {
        self.geometry().is_contiguous()
    }

    /// See [`Geometry::has_contiguous_rows`].
    pub fn has_contiguous_rows(&self) -> bool {
        self.geometry().has_contiguous_rows()
    }

    /// Whether the application has flagged the tensor as an input, which it sets before each run.
    pub fn is_input(&self) -> bool {
        self.fields().flags & sys::GGML_TENSOR_FLAG_INPUT != 0
    }

    /// Whether the application has flagged the tensor as an output. Applications also read tensors that they have not
    /// flagged.
    pub fn is_output(&self) -> bool {
        self.fields().flags & sys::GGML_TENSOR_FLAG_OUTPUT != 0
    }

    /// For a view or an in-place result: the tensor that owns the memory, and the offset into it.
    pub fn view_of(&self) -> Option<(Self, usize)> {
        self.related(self.fields().view_src).map(|owner| (owner, self.fields().view_offs))
    }

    /// The tensor's sources, for walking a graph. To compute a node, use [`Node::op`](crate::Node::op), which names
    /// each operand.
    pub fn sources(&self) -> impl Iterator<Item = Self> + use<'a> {
        let tensor = *self;
        self.fields().src.iter().filter_map(move |&source| tensor.related(source))
    }

    pub(crate) fn raw_buffer(&self) -> Option<NonNull<sys::ggml_backend_buffer>> {
        let owner = self.view_of().map_or(*self, |(owner, _)| owner);
        NonNull::new(owner.fields().buffer)
    }

    /// The type of the tensor's buffer. During `supports`, only tensors that are already allocated, such as weights,
    /// have one.
    pub fn buffer_type(&self) -> Option<BufferTypeRef> {
        let buffer = self.raw_buffer()?;
        // SAFETY: `from_raw` requires the tensor's buffer to be live, and ggml never frees a buffer type.
        unsafe { BufferTypeRef::from_raw(self.core, (self.core.api().ggml_backend_buffer_get_type)(buffer.as_ptr())) }
    }

    /// What the tensor's buffer holds, as declared by the application.
    pub fn usage(&self) -> BufferUsage {
        // SAFETY: `from_raw` requires the tensor's buffer to be live for `'a`.
        let usage = |buffer: NonNull<_>| unsafe { (self.core.api().ggml_backend_buffer_get_usage)(buffer.as_ptr()) };
        self.raw_buffer().map(usage).map_or(BufferUsage::Any, BufferUsage::from_raw)
    }

    /// Returns the tensor's buffer and its byte offset in that buffer. Fails unless the buffer is a `B`: any operand
    /// may be in another backend's buffer.
    pub fn locate<B: Buffer>(&self) -> Result<(&'a B, usize)> {
        // SAFETY: `from_raw` requires the tensor's buffer to be live for `'a`.
        let state = self.raw_buffer().and_then(|buffer| unsafe { glue::BufferState::of(self.core, buffer.as_ptr()) });
        let place = state.and_then(|state| Some((state.downcast::<B>()?, state.offset_of(self)?)));
        place.ok_or_else(|| self.misplaced("this device's memory"))
    }

    /// The address of the tensor's data. Fails unless the data is in system memory in ggml's plain layout, so it never
    /// returns a device buffer's fake address.
    pub fn host_ptr(&self) -> Result<NonNull<u8>> {
        // A tensor that has data but no buffer keeps that data in its ggml context, which is system memory.
        let is_host = self.buffer_type().is_none_or(|buffer_type| buffer_type.is_host());
        NonNull::new(self.fields().data.cast()).filter(|_| is_host).ok_or_else(|| self.misplaced("system memory"))
    }

    /// The tensor's `data` field as a number. The address may be fake, so use it only to tell whether a tensor has
    /// moved.
    pub fn address(&self) -> usize {
        self.fields().data.addr()
    }

    /// Whether the two tensors may share any memory.
    pub fn overlaps(&self, other: &Tensor<'_>) -> bool {
        let meet =
            self.address() < other.address() + other.byte_len() && other.address() < self.address() + self.byte_len();
        meet && !self.is_empty()
            && !other.is_empty()
            && (self.raw_buffer() == other.raw_buffer() || self.host_ptr().is_ok() && other.host_ptr().is_ok())
    }

    fn misplaced(&self, wanted: &str) -> Error {
        match self.buffer_type().filter(|_| self.address() != 0) {
            Some(buffer_type) => Error::Failed(format!("{self:?} lies in {}, not in {wanted}", buffer_type.name())),
            None => Error::Failed(format!("{self:?} is not allocated in {wanted}")),
        }
    }
}

impl PartialEq for Tensor<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw
    }
}

impl Eq for Tensor<'_> {}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} {:?}", self.name(), self.geometry())
    }
}

/// A tensor that a node writes. Only decoding a node creates an `Output`, so safe code cannot write to weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Output<'a>(pub(crate) Tensor<'a>);

impl<'a> Deref for Output<'a> {
    type Target = Tensor<'a>;

    fn deref(&self) -> &Tensor<'a> {
        &self.0
    }
}
