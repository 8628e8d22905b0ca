//! The manifest that `ggml-host install --isolate` appends to a copy of the bridge's plugin file.
//!
//! It names a hidden folder beside that file, which holds the child's program, the plugin and the plugin's core. Being
//! part of the file, it changes together with the file, in one rename.

use crate::Launch;
use crate::protocol::encode_into;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

/// Ends the file. The manifest's length and its format's version come before it, in four bytes each.
const MAGIC: &[u8; 12] = b"\0ggml-bridge";
const FOOTER_BYTES: usize = 8 + MAGIC.len();
const FORMAT_VERSION: u32 = 1;
const MAX_BYTES: u32 = 1 << 16;

/// What an installed bridge stands for. Each field is a single file name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// The folder beside the bridge's file that holds the other three.
    pub folder: String,
    /// The `ggml-host` command, which runs as the child.
    pub program: String,
    /// The real plugin.
    pub plugin: String,
    /// The real plugin's core.
    pub core: String,
}

impl Manifest {
    /// The bytes to append to the bridge's file.
    pub fn to_trailer(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode_into(self, &mut bytes);
        bytes.extend([(bytes.len() as u32).to_le_bytes(), FORMAT_VERSION.to_le_bytes()].as_flattened());
        bytes.extend(MAGIC);
        bytes
    }

    /// Reads the manifest at the end of a file. `None` if the file has none.
    pub fn read(file: &Path) -> io::Result<Option<Self>> {
        let mut file = File::open(file)?;
        if file.metadata()?.len() < FOOTER_BYTES as u64 {
            return Ok(None);
        }
        let footer = read_before_end(&mut file, FOOTER_BYTES, 0)?;
        let (&[len, version], _) = footer[..8].as_chunks() else { return Ok(None) };
        let (len, version) = (u32::from_le_bytes(len), u32::from_le_bytes(version));
        if !footer.ends_with(MAGIC) {
            return Ok(None);
        }
        if version != FORMAT_VERSION {
            return Err(io::Error::other(format!("its manifest has format {version}, and not {FORMAT_VERSION}")));
        }
        let bytes = read_before_end(&mut file, len.min(MAX_BYTES) as usize, FOOTER_BYTES)?;
        let manifest = postcard::from_bytes(&bytes).ok().filter(Self::has_plain_names);
        manifest.map(Some).ok_or_else(|| io::Error::other("its manifest is damaged"))
    }

    fn has_plain_names(&self) -> bool {
        let names = [&self.folder, &self.program, &self.plugin, &self.core];
        names.into_iter().all(|name| Path::new(name).file_name() == Some(name.as_ref()))
    }

    /// How to start the child of the bridge that is installed as `file`.
    pub(crate) fn launch_for(file: &Path) -> io::Result<Launch> {
        let missing =
            || io::Error::other("it stands for no plugin; `ggml-host install --isolate` makes a copy that does");
        let manifest = Self::read(file)?.ok_or_else(missing)?;
        let file = if file.is_symlink() { file.canonicalize()? } else { std::path::absolute(file)? };
        let [program, plugin, core] = [&manifest.program, &manifest.plugin, &manifest.core]
            .map(|name| file.with_file_name(&manifest.folder).join(name));
        Ok(Launch::new(program, plugin, core))
    }
}

/// Reads the `len` bytes that end `gap` bytes before the end of the file.
fn read_before_end(file: &mut File, len: usize, gap: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    file.seek(SeekFrom::End(-((len + gap) as i64)))?;
    file.read_exact(&mut bytes).map(|()| bytes)
}
