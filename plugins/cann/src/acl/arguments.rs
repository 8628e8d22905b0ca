//! Conversion of an operator's arguments to C values, and ownership of the aclnn objects that this creates.

use super::sys::{self, Handle, Status};
use super::{Acl, Address, Array, DataType, log_failed_release};
use ggml_plugin_sdk::Result;
use std::ffi::{CStr, c_char, c_int};

/// The alignment in bytes that `aclCreateTensor` requires of `data`. An unaligned view is passed as the aligned address
/// below it, plus an offset in elements.
const DATA_ALIGNMENT: usize = 32;

/// An operator argument that is passed as an F32 `aclScalar`.
#[derive(Clone, Copy)]
pub struct Scalar(pub f32);

/// The function that destroys one kind of object, and its name.
type Destructor = (unsafe extern "C" fn(Handle) -> Status, &'static str);

/// Owns the aclnn objects that were created for one operator call.
pub struct Descriptors {
    pub acl: &'static Acl,
    objects: Vec<(Handle, Destructor)>,
}

impl Descriptors {
    pub fn new(acl: &'static Acl) -> Self {
        Self { acl, objects: Vec::new() }
    }

    /// Takes ownership of a new object. Fails if `constructor` returned null.
    fn keep(&mut self, constructor: &str, object: Handle, destructor: Destructor) -> Result<Handle> {
        if object.is_null() {
            return Err(self.acl.no_result(constructor));
        }
        self.objects.push((object, destructor));
        Ok(object)
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        for &(object, (destroy, name)) in &self.objects {
            // SAFETY: `keep` paired the object with the destructor of its kind. It is destroyed only here, after its
            // operator has been launched or abandoned.
            log_failed_release(self.acl.check(name, unsafe { destroy(object) }));
        }
    }
}

/// A Rust value that can be passed to an operator. `lower` converts it to its C type, `Raw`, and adds any object that
/// it creates to `descriptors`.
pub trait Argument {
    type Raw;

    fn lower(self, descriptors: &mut Descriptors) -> Result<Self::Raw>;
}

/// An `aclTensor`.
impl Argument for &Array {
    type Raw = Handle;

    fn lower(self, descriptors: &mut Descriptors) -> Result<Handle> {
        let objects = &descriptors.acl.objects;
        let skipped_bytes = self.address.0 % DATA_ALIGNMENT;
        let offset = skipped_bytes * 8 / self.ty.bits();
        let storage = (offset + self.extent()) as i64;
        let signed = |values: &[usize]| values.iter().map(|&value| value as i64).collect::<Vec<_>>();
        let (shape, strides) = (signed(&self.shape), signed(&self.strides));
        // SAFETY: `shape` and `strides` have one entry per axis, and the storage shape has the one entry that its rank
        // of 1 says. The call copies all three, and does not dereference the device address.
        let tensor = unsafe {
            (objects.aclCreateTensor)(
                shape.as_ptr(),
                shape.len() as u64,
                self.ty as c_int,
                strides.as_ptr(),
                offset as i64,
                sys::FORMAT_ND,
                &storage,
                1,
                Address(self.address.0 - skipped_bytes).as_ptr(),
            )
        };
        descriptors.keep("aclCreateTensor", tensor, (objects.aclDestroyTensor, "aclDestroyTensor"))
    }
}

/// An `aclTensorList` of one tensor.
impl Argument for [&Array; 1] {
    type Raw = Handle;

    fn lower(self, descriptors: &mut Descriptors) -> Result<Handle> {
        let objects = &descriptors.acl.objects;
        let tensor = self[0].lower(descriptors)?;
        // SAFETY: the pointer refers to one live tensor handle, which the call copies.
        let list = unsafe { (objects.aclCreateTensorList)(&tensor, 1) };
        if !list.is_null() {
            // Destroying a list also destroys its tensors.
            descriptors.objects.pop();
        }
        descriptors.keep("aclCreateTensorList", list, (objects.aclDestroyTensorList, "aclDestroyTensorList"))
    }
}

/// An `aclIntArray`.
impl Argument for &[i64] {
    type Raw = Handle;

    fn lower(self, descriptors: &mut Descriptors) -> Result<Handle> {
        let objects = &descriptors.acl.objects;
        // SAFETY: the pointer and the length are those of one slice, which the call copies.
        let array = unsafe { (objects.aclCreateIntArray)(self.as_ptr(), self.len() as u64) };
        descriptors.keep("aclCreateIntArray", array, (objects.aclDestroyIntArray, "aclDestroyIntArray"))
    }
}

impl Argument for Scalar {
    type Raw = Handle;

    fn lower(mut self, descriptors: &mut Descriptors) -> Result<Handle> {
        let objects = &descriptors.acl.objects;
        // SAFETY: the pointer refers to an `f32`, as the type argument says, and the call copies the value.
        let scalar = unsafe { (objects.aclCreateScalar)((&raw mut self.0).cast(), DataType::F32 as c_int) };
        descriptors.keep("aclCreateScalar", scalar, (objects.aclDestroyScalar, "aclDestroyScalar"))
    }
}

/// An optional object, which is null if absent.
impl<A: Argument<Raw = Handle>> Argument for Option<A> {
    type Raw = Handle;

    fn lower(self, descriptors: &mut Descriptors) -> Result<Handle> {
        self.map_or(Ok(Handle::default()), |object| object.lower(descriptors))
    }
}

impl Argument for &'static CStr {
    type Raw = *const c_char;

    fn lower(self, _: &mut Descriptors) -> Result<*const c_char> {
        Ok(self.as_ptr())
    }
}

macro_rules! plain_arguments {
    ($($ty:ty as $raw:ty),*) => {$(
        impl Argument for $ty {
            type Raw = $raw;

            fn lower(self, _: &mut Descriptors) -> Result<$raw> {
                Ok(self as $raw)
            }
        }
    )*};
}
plain_arguments!(bool as bool, i8 as i8, i32 as i32, i64 as i64, f64 as f64, DataType as c_int);
