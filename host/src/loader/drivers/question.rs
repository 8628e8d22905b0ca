//! What a probe is asked about a driver, and how it finds the answer.

use ggml_plugin_abi::Module;
use libloading::Library;
use serde::{Deserialize, Serialize};
use std::ffi::{CStr, OsStr, OsString, c_char, c_void};
use std::ptr::{null, null_mut};

pub const VULKAN_LOADER: &str = "libvulkan.so.1";
const MOST_VULKAN_DEVICES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Question {
    /// Does the dynamic linker load this library?
    Open(OsString),
    /// Does this `libcuda` start?
    Cuda(OsString),
    /// Which devices does the Vulkan loader offer?
    Vulkan,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Loaded,
    /// With the dynamic linker's message.
    NotLoaded(String),
    /// How the probe ended, such as `died of SIGSEGV`. The host gives this answer in its place.
    Died(String),
    Cuda(CudaDriver),
    Vulkan(VulkanInstance),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CudaDriver {
    pub path: String,
    /// The newest CUDA that it supports, as 1000 × major + 10 × minor, or 0.
    pub version: i32,
    /// What `cuInit` returned.
    pub status: i32,
    /// The status's name in brackets after a space, or nothing.
    pub status_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VulkanInstance {
    /// The call that failed, with its result.
    pub failure: Option<String>,
    pub devices: Vec<VulkanDevice>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VulkanDevice {
    pub name: String,
    pub vendor_id: u32,
    pub version: (u32, u32),
    pub is_software: bool,
}

impl Question {
    /// # Safety
    /// This runs the code of drivers and never unloads them, so the process must be one whose crash does no harm.
    pub unsafe fn answer(&self) -> Answer {
        // SAFETY: the caller accepts whatever the libraries do.
        let answer = unsafe {
            match self {
                Self::Open(name) => open(name).map(|_| Answer::Loaded),
                Self::Cuda(name) => open(name).and_then(|library| start_cuda(library)).map(Answer::Cuda),
                Self::Vulkan => {
                    open(VULKAN_LOADER.as_ref()).and_then(|loader| start_vulkan(loader)).map(Answer::Vulkan)
                }
            }
        };
        // libloading keeps the dynamic linker's message in the error's source.
        answer.unwrap_or_else(|error| {
            Answer::NotLoaded(std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string))
        })
    }
}

/// # Safety
/// The library's constructors run.
unsafe fn open(name: &OsStr) -> Result<&'static Library, libloading::Error> {
    // SAFETY: the caller accepts the constructors, and the library is leaked, so no destructor runs.
    unsafe { Library::new(name) }.map(|library| &*Box::leak(Box::new(library)))
}

/// # Safety
/// The library's exports must have the signatures of CUDA's driver API.
unsafe fn start_cuda(library: &Library) -> Result<CudaDriver, libloading::Error> {
    type Init = unsafe extern "C" fn(u32) -> i32;
    type GetVersion = unsafe extern "C" fn(*mut i32) -> i32;
    type GetErrorName = unsafe extern "C" fn(i32, *mut *const c_char) -> i32;
    let (mut version, mut name) = (0, null());
    // SAFETY: the caller guarantees the signatures. Each output is a local, and `name` stays NULL or gets a C string.
    unsafe {
        let init = *library.get::<Init>(c"cuInit")?;
        let status = init(0);
        let _ = library.get::<GetVersion>(c"cuDriverGetVersion").map(|get| get(&mut version));
        let _ = library.get::<GetErrorName>(c"cuGetErrorName").map(|get| get(status, &mut name));
        let status_name = crate::ggml::runtime::text(name).map(|name| format!(" ({name})")).unwrap_or_default();
        let path = Module::containing(init as *const c_void).map(|module| module.path().display().to_string());
        Ok(CudaDriver { path: path.unwrap_or("libcuda".into()), version, status, status_name })
    }
}

/// `VkApplicationInfo`
#[repr(C)]
struct ApplicationInfo {
    structure_type: u32,
    next: *const c_void,
    name: *const c_char,
    version: u32,
    engine_name: *const c_char,
    engine_version: u32,
    api_version: u32,
}

/// `VkInstanceCreateInfo`
#[repr(C)]
struct InstanceInfo {
    structure_type: u32,
    next: *const c_void,
    flags: u32,
    application: *const ApplicationInfo,
    /// The counts and pointers of the layers and the extensions, all zero.
    lists: [usize; 4],
}

/// `VkPhysicalDeviceProperties`, with more than enough room for the fields that we do not read.
#[repr(C)]
struct DeviceProperties {
    api_version: u32,
    driver_version: u32,
    vendor_id: u32,
    device_id: u32,
    device_type: u32,
    name: [u8; 256],
    rest: [u64; 128],
}

/// # Safety
/// The library's exports must have Vulkan's signatures.
unsafe fn start_vulkan(loader: &Library) -> Result<VulkanInstance, libloading::Error> {
    type Handle = *mut c_void;
    type Create = unsafe extern "system" fn(*const InstanceInfo, *const c_void, *mut Handle) -> i32;
    type Enumerate = unsafe extern "system" fn(Handle, *mut u32, *mut Handle) -> i32;
    type Describe = unsafe extern "system" fn(Handle, *mut DeviceProperties);
    const VERSION_1_2: u32 = 1 << 22 | 2 << 12;
    let failed = |call, result| VulkanInstance { failure: Some(describe_result(call, result)), devices: Vec::new() };
    // SAFETY: the caller guarantees the signatures. The structs have Vulkan's layouts and may be all zeros, `handles`
    // has room for `count`, and the instance is never destroyed.
    unsafe {
        let application = ApplicationInfo { api_version: VERSION_1_2, ..std::mem::zeroed() };
        let info = InstanceInfo { structure_type: 1, application: &application, ..std::mem::zeroed() };
        let mut instance = null_mut();
        if let result @ ..0 = loader.get::<Create>(c"vkCreateInstance")?(&info, null(), &mut instance) {
            return Ok(failed("vkCreateInstance", result));
        }
        let (mut count, mut handles) = (MOST_VULKAN_DEVICES as u32, [null_mut(); MOST_VULKAN_DEVICES]);
        let enumerate = loader.get::<Enumerate>(c"vkEnumeratePhysicalDevices")?;
        if let result @ ..0 = enumerate(instance, &mut count, handles.as_mut_ptr()) {
            return Ok(failed("vkEnumeratePhysicalDevices", result));
        }
        let describe = loader.get::<Describe>(c"vkGetPhysicalDeviceProperties")?;
        let device = |&handle: &Handle| {
            let mut properties: DeviceProperties = std::mem::zeroed();
            describe(handle, &mut properties);
            VulkanDevice::from(&properties)
        };
        Ok(VulkanInstance { failure: None, devices: handles.iter().take(count as usize).map(device).collect() })
    }
}

impl From<&DeviceProperties> for VulkanDevice {
    fn from(properties: &DeviceProperties) -> Self {
        const CPU_TYPE: u32 = 4;
        Self {
            name: CStr::from_bytes_until_nul(&properties.name).unwrap_or_default().to_string_lossy().into_owned(),
            vendor_id: properties.vendor_id,
            version: (properties.api_version >> 22 & 0x7f, properties.api_version >> 12 & 0x3ff),
            is_software: properties.device_type == CPU_TYPE,
        }
    }
}

fn describe_result(call: &str, result: i32) -> String {
    match result {
        -3 => format!("{call} returns VK_ERROR_INITIALIZATION_FAILED"),
        -9 => format!("{call} returns VK_ERROR_INCOMPATIBLE_DRIVER"),
        _ => format!("{call} returns {result}"),
    }
}
