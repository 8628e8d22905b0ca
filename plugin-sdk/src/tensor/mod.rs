//! Tensors as a backend sees them: a description, a place in some buffer, and views of their bytes.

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

/// A tensor of the application's, borrowed for one callback. Two are equal when they are the same tensor.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    raw: NonNull<sys::ggml_tensor>,
    core: &'static Core,
    borrow: PhantomData<&'a sys::ggml_tensor>,
}

// SAFETY: a `Tensor` only reads the description, which nothing changes during a callback.
unsafe impl Send for Tensor<'_> {}
// SAFETY: as above.
unsafe impl Sync for Tensor<'_> {}

impl<'a> Tensor<'a> {
    /// Wraps one of the core's tensors. `None` for NULL.
    ///
    /// # Safety
    /// The tensor, those that it refers to and their buffers live for `'a`, and their descriptions do not change.
    pub unsafe fn from_raw(core: &'static Core, raw: *const sys::ggml_tensor) -> Option<Self> {
        NonNull::new(raw.cast_mut()).map(|raw| Self { raw, core, borrow: PhantomData })
    }

    /// The core's pointer. It also serves as the tensor's identity within one graph.
    pub fn as_raw(&self) -> *mut sys::ggml_tensor {
        self.raw.as_ptr()
    }

    pub(crate) fn fields(&self) -> &'a sys::ggml_tensor {
        // SAFETY: `from_raw`'s contract.
        unsafe { self.raw.as_ref() }
    }

    pub(crate) fn core(&self) -> &'static Core {
        self.core
    }

    pub(crate) fn related(&self, raw: *const sys::ggml_tensor) -> Option<Self> {
        // SAFETY: callers pass a pointer from this tensor's own fields, which `from_raw`'s contract covers.
        unsafe { Self::from_raw(self.core, raw) }
    }

    /// Its name, which need not be unique.
    pub fn name(&self) -> Cow<'a, str> {
        // SAFETY: the core returns the terminated name inside the tensor.
        unsafe { CStr::from_ptr((self.core.api().ggml_get_name)(self.as_raw())) }.to_string_lossy()
    }

    /// The element type.
    pub fn ty(&self) -> Type {
        Type(self.fields().r#type)
    }

    /// Elements along each dimension, innermost first: ggml's `ne`.
    pub fn shape(&self) -> [usize; 4] {
        self.fields().ne.map(|length| length as usize)
    }

    /// Bytes between neighbours along each dimension: ggml's `nb`.
    pub fn strides(&self) -> [usize; 4] {
        self.fields().nb
    }

    /// Its type, shape and strides.
    pub fn geometry(&self) -> Geometry {
        // SAFETY: the type is that of a real tensor.
        let info = unsafe { TypeInfo::new(self.core, self.ty()) };
        Geometry { info, shape: self.shape(), strides: self.strides() }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether it has no element. An empty tensor may have no buffer.
    pub fn is_empty(&self) -> bool {
        self.fields().ne.contains(&0)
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

    /// Whether the application sets it before each run.
    pub fn is_input(&self) -> bool {
        self.fields().flags & sys::GGML_TENSOR_FLAG_INPUT != 0
    }

    /// Whether the application has flagged it as an output. It may read other tensors after a run too.
    pub fn is_output(&self) -> bool {
        self.fields().flags & sys::GGML_TENSOR_FLAG_OUTPUT != 0
    }

    /// For a view or an in-place result: the tensor that owns the memory, and the offset into it.
    pub fn view_of(&self) -> Option<(Self, usize)> {
        self.related(self.fields().view_src).map(|owner| (owner, self.fields().view_offs))
    }

    /// The tensors that it is computed from, for walking a graph. To compute, use [`Node::op`](crate::Node::op).
    pub fn sources(&self) -> impl Iterator<Item = Self> + use<'a> {
        let tensor = *self;
        self.fields().src.iter().filter_map(move |&source| tensor.related(source))
    }

    pub(crate) fn raw_buffer(&self) -> Option<NonNull<sys::ggml_backend_buffer>> {
        let owner = self.view_of().map_or(*self, |(owner, _)| owner);
        NonNull::new(owner.fields().buffer)
    }

    /// The type of its buffer. In `supports` only tensors that are placed already, such as weights, have one.
    pub fn buffer_type(&self) -> Option<BufferTypeRef> {
        let buffer = self.raw_buffer()?;
        // SAFETY: the buffer is live, and buffer types are never freed.
        unsafe { BufferTypeRef::from_raw(self.core, (self.core.api().ggml_backend_buffer_get_type)(buffer.as_ptr())) }
    }

    /// What the application says that its buffer holds.
    pub fn usage(&self) -> BufferUsage {
        // SAFETY: the buffer is live.
        let usage = |buffer: NonNull<_>| unsafe { (self.core.api().ggml_backend_buffer_get_usage)(buffer.as_ptr()) };
        self.raw_buffer().map(usage).map_or(BufferUsage::Any, BufferUsage::from_raw)
    }

    /// Its buffer and its offset there, if that is a `B`. Any operand may lie in another backend's buffer.
    pub fn locate<B: Buffer>(&self) -> Result<(&'a B, usize)> {
        // SAFETY: the buffer lives for `'a`.
        let state = self.raw_buffer().and_then(|buffer| unsafe { glue::BufferState::of(self.core, buffer.as_ptr()) });
        let place = state.and_then(|state| Some((state.downcast::<B>()?, state.offset_of(self)?)));
        place.ok_or_else(|| self.misplaced("this device's memory"))
    }

    /// Its address, if it lies in system memory in ggml's plain layout. A device's addresses are never given out.
    pub fn host_ptr(&self) -> Result<NonNull<u8>> {
        // Without a buffer, a tensor's data lies in its ggml context.
        let is_host = self.buffer_type().is_none_or(|buffer_type| buffer_type.is_host());
        NonNull::new(self.fields().data.cast()).filter(|_| is_host).ok_or_else(|| self.misplaced("system memory"))
    }

    /// Its `data` field as a number: real or fake, and good only for telling whether a tensor has moved.
    pub fn address(&self) -> usize {
        self.fields().data.addr()
    }

    /// Whether the two may share a byte.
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

/// A tensor that a node writes. Only the decoder makes these, so safe code cannot write to weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Output<'a>(pub(crate) Tensor<'a>);

impl<'a> Deref for Output<'a> {
    type Target = Tensor<'a>;

    fn deref(&self) -> &Tensor<'a> {
        &self.0
    }
}
