//! The plugin's buffers, and placing tensors in them.
//!
//! A backend may set up its own data for a tensor in `init_tensor` or `set_tensor`, and keep it in the tensor's `extra`
//! or under the tensor's address. So each buffer keeps one lasting object for each tensor in it, which is initialized
//! once, before its first use, and then serves every transfer and graph.

use super::plugin::Plugin;
use super::tensors::{Object, Tensors};
use crate::protocol::{Checked, Id, Place, Record, Storage, fits, require};
use ggml_host_process::{Channel, SharedMemory};
use ggml_plugin_sdk::abi::sys::{GGML_STATUS_SUCCESS, ggml_backend_buffer};
use rustc_hash::FxHashMap;

/// A tensor's offset, type, shape and strides.
type Key = (usize, (u32, [usize; 4], [usize; 4]));

struct Buffer {
    raw: *mut ggml_backend_buffer,
    buffer_type: usize,
    size: usize,
    /// Each tensor's object, and whether it was initialized since the last reset.
    residents: FxHashMap<Key, (Object, bool)>,
    /// Changes when tensors that were made earlier have to be made again.
    revision: u64,
    shared_memory: Option<SharedMemory>,
}

pub struct Buffers {
    plugin: &'static Plugin,
    live: FxHashMap<Id, Buffer>,
    /// An empty buffer for each buffer type and usage that a question has named.
    stand_ins: FxHashMap<(usize, i32), *mut ggml_backend_buffer>,
}

impl Buffers {
    pub fn new(plugin: &'static Plugin) -> Self {
        Self { plugin, live: FxHashMap::default(), stand_ins: FxHashMap::default() }
    }

    /// Returns whether there was enough memory.
    pub fn allocate(&mut self, id: Id, buffer_type: usize, size: usize, channel: &mut Channel) -> Checked<bool> {
        require(!self.live.contains_key(&id), "the buffer exists already")?;
        let api = self.plugin.api;
        let is_shared = self.plugin.description.buffer_types[buffer_type].storage == Storage::System;
        let memory = is_shared.then(|| SharedMemory::receive(channel, size)).transpose();
        // SAFETY: the buffer type is the plugin's.
        let mut raw = unsafe { (api.ggml_backend_buft_alloc_buffer)(self.plugin.buffer_types[buffer_type], size) };
        if raw.is_null() {
            return Ok(false);
        }
        let memory = memory.map_err(|error| format!("cannot map shared memory: {error}"))?;
        if let Some(memory) = &memory {
            // The system grants shared memory of any size, so the ordinary allocation was made to see if it fits.
            // SAFETY: that buffer is unused. The memory is aligned to a page, and outlives the new buffer.
            unsafe {
                (api.ggml_backend_buffer_free)(raw);
                raw = (api.ggml_backend_cpu_buffer_from_ptr)(memory.memory().as_ptr().cast(), size);
            }
        }
        let residents = FxHashMap::default();
        self.live.insert(id, Buffer { raw, buffer_type, size, residents, revision: 0, shared_memory: memory });
        Ok(true)
    }

    pub fn free(&mut self, id: Id) -> Checked {
        let buffer = self.live.remove(&id).ok_or("there is no such buffer")?;
        // SAFETY: the buffer is live. A graph that has tensors in it is no longer current, so it never runs again.
        unsafe { (self.plugin.api.ggml_backend_buffer_free)(buffer.raw) };
        Ok(())
    }

    pub fn set_usage(&mut self, id: Id, usage: i32) -> Checked {
        // SAFETY: the buffer is live, and the usage was checked.
        unsafe { (self.plugin.api.ggml_backend_buffer_set_usage)(self.get(id)?.raw, usage) };
        Ok(())
    }

    pub fn clear(&mut self, id: Id, value: u8) -> Checked {
        // SAFETY: the buffer is live.
        unsafe { (self.plugin.api.ggml_backend_buffer_clear)(self.get(id)?.raw, value) };
        Ok(())
    }

    /// The objects that are likely to return keep their addresses, because CUDA recognizes a graph by those.
    pub fn reset(&mut self, id: Id) -> Checked {
        let (reset, buffer) = (self.plugin.api.ggml_backend_buffer_reset, self.get(id)?);
        // SAFETY: the buffer is live.
        unsafe { reset(buffer.raw) };
        buffer.residents.retain(|_, (object, is_initialized)| std::mem::take(is_initialized) || object.is_shared());
        self.revise(id)
    }

    /// Makes every graph with tensors in this buffer stale.
    pub fn revise(&mut self, id: Id) -> Checked {
        self.get(id).map(|buffer| buffer.revision += 1)
    }

    pub fn buffer_type_of(&mut self, id: Id) -> Checked<usize> {
        self.get(id).map(|buffer| buffer.buffer_type)
    }

    pub fn are_current(&self, tensors: &Tensors) -> bool {
        tensors.buffers.iter().all(|(id, revision)| self.live.get(id).is_some_and(|it| it.revision == *revision))
    }

    fn get(&mut self, id: Id) -> Checked<&mut Buffer> {
        Ok(self.live.get_mut(&id).ok_or("there is no such buffer")?)
    }

    /// Makes the tensors of records that have passed [`Record::check_all`].
    pub fn build(&mut self, records: &[Record]) -> Checked<Tensors> {
        self.build_in(records, &mut Vec::new())
    }

    /// Like [`build`](Self::build), but takes the objects from `pool`, which grows as needed.
    pub fn build_in(&mut self, records: &[Record], pool: &mut Vec<Object>) -> Checked<Tensors> {
        pool.resize_with(pool.len().max(records.len()), || Object::new(self.plugin));
        let mut tensors = Tensors::default();
        for (record, spare) in records.iter().zip(pool) {
            tensors.objects.push(self.make(record, spare)?);
            if let Place::At { buffer, .. } = record.place
                && tensors.buffers.iter().all(|(known, _)| *known != buffer)
            {
                tensors.buffers.push((buffer, self.get(buffer)?.revision));
            }
        }
        for (record, object) in records.iter().zip(&tensors.objects) {
            self.link(record, object, &tensors)?;
        }
        Ok(tensors)
    }

    /// Returns the buffer's lasting object for a leaf, and otherwise `spare`.
    fn make(&mut self, record: &Record, spare: &Object) -> Checked<Object> {
        let plugin = self.plugin;
        spare.assign(plugin, record);
        match record.place {
            Place::Nowhere => {}
            // SAFETY: the object is a tensor, and the buffer is never freed.
            Place::Kind { buffer_type, usage } => unsafe { (*spare.raw()).buffer = self.stand_in(buffer_type, usage)? },
            Place::At { buffer, offset } => {
                let buffer = self.get(buffer)?;
                buffer.place(plugin, spare, offset, record.byte_len(&plugin.description.dialect)?)?;
                // A buffer in shared memory keeps no data for its tensors, and is never reset, so objects would pile up.
                if record.view_of.is_none() && buffer.shared_memory.is_none() {
                    let resident = buffer.resident(plugin, record, offset)?;
                    if record.is_leaf() {
                        resident.label(plugin, record);
                        return Ok(resident);
                    }
                    spare.set_extra(resident.extra());
                }
            }
        }
        Ok(spare.clone())
    }

    fn link(&self, record: &Record, object: &Object, tensors: &Tensors) -> Checked {
        // SAFETY: all objects are tensors that `make` has filled in. A leaf gets no sources, so a lasting object never
        // points to a graph's own.
        unsafe {
            let tensor = object.raw();
            if !record.is_leaf() {
                (*tensor).src = record.sources.map(|source| source.map_or(std::ptr::null_mut(), |it| tensors.get(it)));
            }
            let Some((owner, offset)) = record.view_of else { return Ok(()) };
            ((*tensor).view_src, (*tensor).view_offs) = (tensors.get(owner), offset);
            if !matches!(record.place, Place::At { .. }) {
                return Ok(());
            }
            require((*tensors.get(owner)).buffer == (*tensor).buffer, "a view is not in its owner's buffer")?;
        }
        initialize(self.plugin, object)
    }

    fn stand_in(&mut self, buffer_type: usize, usage: i32) -> Checked<*mut ggml_backend_buffer> {
        let (api, raw) = (self.plugin.api, *self.plugin.buffer_types.get(buffer_type).ok_or("there is no such type")?);
        require((0..=2).contains(&usage), "there is no such usage")?;
        // SAFETY: for a size of 0 the core makes a buffer itself, without calling the plugin.
        Ok(*self.stand_ins.entry((buffer_type, usage)).or_insert_with(|| unsafe {
            let buffer = (api.ggml_backend_buft_alloc_buffer)(raw, 0);
            (api.ggml_backend_buffer_set_usage)(buffer, usage);
            buffer
        }))
    }
}

impl Buffer {
    fn place(&self, plugin: &Plugin, object: &Object, offset: usize, len: usize) -> Checked {
        require(fits(offset, len, self.size), "a tensor is outside its buffer")?;
        // SAFETY: the object is a tensor and the buffer is live. Its base may be a fake address.
        unsafe {
            (*object.raw()).buffer = self.raw;
            (*object.raw()).data = (plugin.api.ggml_backend_buffer_get_base)(self.raw).wrapping_byte_add(offset);
        }
        Ok(())
    }

    fn resident(&mut self, plugin: &Plugin, record: &Record, offset: usize) -> Checked<Object> {
        let key = (offset, record.geometry());
        let (object, is_initialized) = self.residents.entry(key).or_insert_with(|| (Object::new(plugin), false));
        let object = object.clone();
        if !std::mem::replace(is_initialized, true) {
            object.assign(plugin, &Record { op: 0, params: Default::default(), ..record.clone() });
            // SAFETY: the buffer type is the plugin's, and the object is a tensor.
            let padded = unsafe {
                (plugin.api.ggml_backend_buft_get_alloc_size)(plugin.buffer_types[self.buffer_type], object.raw())
            };
            // `init_tensor` may clear the padding.
            self.place(plugin, &object, offset, padded)?;
            initialize(plugin, &object)?;
        }
        Ok(object)
    }
}

fn initialize(plugin: &Plugin, placed: &Object) -> Checked {
    // SAFETY: the object is a tensor that lies inside its live buffer.
    let status = unsafe { (plugin.more.ggml_backend_buffer_init_tensor)((*placed.raw()).buffer, placed.raw()) };
    require(status == GGML_STATUS_SUCCESS, "the plugin's init_tensor failed")
}
