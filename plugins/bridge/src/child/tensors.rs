//! Tensors in the plugin's core, made from records.

use super::plugin::Plugin;
use crate::protocol::{Id, Record};
use ggml_plugin_sdk::abi::sys::ggml_tensor;
use std::cell::UnsafeCell;
use std::ffi::{CString, c_void};
use std::rc::Rc;

/// What `ggml_tensor_overhead` counts besides the tensor: its header in a context.
const OBJECT_BYTES: usize = 32;

/// The memory of one tensor, whose size depends on how the core was built. Its address never changes.
#[derive(Clone)]
pub struct Object(Rc<[UnsafeCell<u128>]>);

impl Object {
    pub fn new(plugin: &Plugin) -> Self {
        // SAFETY: the function takes no argument.
        let bytes = unsafe { (plugin.api.ggml_tensor_overhead)() } - OBJECT_BYTES;
        Self((0..bytes.div_ceil(size_of::<u128>())).map(|_| UnsafeCell::new(0)).collect())
    }

    pub fn raw(&self) -> *mut ggml_tensor {
        UnsafeCell::raw_get(self.0.as_ptr()).cast()
    }

    pub fn is_shared(&self) -> bool {
        Rc::strong_count(&self.0) > 1
    }

    /// Makes it the record's tensor, unallocated and with no link to any other tensor.
    pub fn assign(&self, plugin: &Plugin, record: &Record) {
        // SAFETY: the memory is as large as the core's tensors, all zeros are a valid tensor, and the plugin is not
        // running, so nothing else uses it.
        unsafe {
            self.raw().cast::<u128>().write_bytes(0, self.0.len());
            let tensor = &mut *self.raw();
            (tensor.r#type, tensor.ne, tensor.nb) = (record.ty as i32, record.shape.map(|n| n as i64), record.strides);
            (tensor.op, tensor.op_params) = (record.op as i32, record.params);
        }
        self.label(plugin, record);
    }

    /// Gives it the record's flags and name.
    pub fn label(&self, plugin: &Plugin, record: &Record) {
        let name = CString::new(&*record.name).unwrap_or_default();
        // SAFETY: this is a tensor of the core, which cuts the name to fit.
        unsafe {
            (*self.raw()).flags = record.flags;
            (plugin.more.ggml_set_name)(self.raw(), name.as_ptr());
        }
    }

    /// The field in which a backend keeps its own data about a tensor. Only padding follows it.
    fn extra_field(&self) -> *mut *mut c_void {
        self.0[self.0.len() - 1].get().cast()
    }

    pub fn extra(&self) -> *mut c_void {
        // SAFETY: the field is inside the object.
        unsafe { *self.extra_field() }
    }

    pub fn set_extra(&self, extra: *mut c_void) {
        // SAFETY: the field is inside the object.
        unsafe { *self.extra_field() = extra }
    }
}

/// The tensors of a list of records, linked to each other. They are valid while their buffers are.
#[derive(Default)]
pub struct Tensors {
    pub objects: Vec<Object>,
    /// Each buffer that they lie in, with its revision when they were made.
    pub buffers: Vec<(Id, u64)>,
}

impl Tensors {
    pub fn get(&self, index: u32) -> *mut ggml_tensor {
        self.objects[index as usize].raw()
    }
}
