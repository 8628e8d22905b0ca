//! Writes to standard error the messages that cannot go through ggml's log callback.

use std::io::Write;

/// Writes to the standard error that the process started with, even if the application has since silenced it.
pub fn write(text: &str) {
    #[cfg(target_os = "linux")]
    if let Some(mut original) = unix::set_aside() {
        let _ = original.write_all(text.as_bytes());
        return;
    }
    let _ = std::io::stderr().write_all(text.as_bytes());
}

#[cfg(target_os = "linux")]
pub use unix::remember;

/// llama-cpp-python redirects standard error to `/dev/null` while ggml starts, and keeps the original under another
/// descriptor, which this module finds. Keeping our own duplicate instead would hold a pipe open after a daemon has
/// closed it.
#[cfg(target_os = "linux")]
mod unix {
    use std::fs::File;
    use std::os::fd::BorrowedFd;
    use std::os::unix::fs::MetadataExt;
    use std::path::Path;
    use std::sync::OnceLock;

    const CURRENT: &str = "/proc/self/fd/2";

    static AT_START: OnceLock<Option<(u64, u64)>> = OnceLock::new();

    fn identity(file: impl AsRef<Path>) -> Option<(u64, u64)> {
        file.as_ref().metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
    }

    /// Records which file standard error refers to. Call this before the application runs.
    pub fn remember() {
        AT_START.get_or_init(|| identity(CURRENT));
    }

    /// The original standard error, if the application has redirected descriptor 2 to `/dev/null` and still has it
    /// open.
    pub fn set_aside() -> Option<File> {
        let (original, null) = ((*AT_START.get()?)?, identity("/dev/null")?);
        if original == null || identity(CURRENT) != Some(null) {
            return None;
        }
        let open = std::fs::read_dir("/proc/self/fd").ok()?.flatten();
        let holder = open.filter(|entry| identity(entry.path()) == Some(original)).last()?;
        // SAFETY: the descriptor was just listed as open, and is only duplicated. If another thread closes or reuses it
        // meanwhile, the duplication fails or the identity check below rejects the duplicate.
        let borrowed = unsafe { BorrowedFd::borrow_raw(holder.file_name().to_str()?.parse().ok()?) };
        let file = File::from(borrowed.try_clone_to_owned().ok()?);
        file.metadata().is_ok_and(|metadata| (metadata.dev(), metadata.ino()) == original).then_some(file)
    }
}
