//! Reads the header of a GGUF file. ggml's own reader is not used, so no file can abort the process.

use crate::{Core, Shape, Type, type_info};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

const DEFAULT_ALIGNMENT: u64 = 32;
const LONGEST_NAME: u64 = 1 << 16;
/// The most tensors, and the most metadata keys, in one file. The largest models have a few thousand.
const MOST_ENTRIES: u64 = 1 << 20;
/// The longest array of numbers that is kept. Hyperparameters have one entry a layer, and a vocabulary has far more.
const LONGEST_KEPT: u64 = 1024;

const FLOATS: [u32; 2] = [6, 12];
const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// What is wrong with a file, as the rest of a sentence that starts with its name.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("cannot be read: {0}")]
    Unreadable(io::Error),
    #[error("is not a GGUF file: {0}")]
    NotGguf(&'static str),
    #[error("is GGUF version {0}; only versions 2 and 3, little-endian, are known")]
    Version(u32),
    #[error("is cut short: it ends inside its header")]
    HeaderCutShort,
    #[error("is cut short: it has {has} bytes, and its tensors need {needs}")]
    DataCutShort { has: u64, needs: u64 },
    #[error("is damaged: {0}")]
    Damaged(String),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::HeaderCutShort } else { Self::Unreadable(error) }
    }
}

#[derive(Clone)]
pub struct Weights {
    pub name: String,
    pub ty: Type,
    pub shape: Shape,
    pub bytes: u64,
    pub offset: u64,
}

pub struct Gguf {
    pub tensors: Vec<Weights>,
    pub metadata: Metadata,
}

/// The model's architecture, and the keys whose values are integers or short arrays of them.
#[derive(Default)]
pub struct Metadata {
    pub architecture: String,
    pub numbers: BTreeMap<String, Vec<u64>>,
}

impl Metadata {
    pub fn number(&self, key: &str) -> Option<u64> {
        self.numbers.get(key)?.first().copied()
    }

    /// A hyperparameter such as `attention.head_count`, which has one value for all layers or one for each.
    pub fn parameter(&self, name: &str, layer: usize) -> Option<usize> {
        let values = self.numbers.get(&format!("{}.{name}", self.architecture))?;
        // The limit keeps products of a few parameters from overflowing.
        values.get(layer).or(values.first()).map(|&value| value as usize).filter(|&value| value < 1 << 28)
    }
}

/// Gives the number of elements and of bytes in one block of a type, or `None` if the core lacks that type.
type Blocks<'a> = &'a dyn Fn(Type) -> Option<(usize, usize)>;

struct Reader<R> {
    file: R,
    position: u64,
    length: u64,
}

pub fn read(path: &Path, core: &'static Core) -> Result<Gguf, Fault> {
    // Opening a named pipe would block for ever, so the file's type is checked first.
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(Fault::NotGguf(if metadata.is_dir() { "it is a folder" } else { "it is not a regular file" }));
    }
    let blocks = |ty| type_info(core, ty).ok().map(|info| (info.block_len(), info.block_bytes()));
    parse(BufReader::new(File::open(path)?), metadata.len(), &blocks)
}

pub fn parse(file: impl Read + Seek, length: u64, blocks: Blocks<'_>) -> Result<Gguf, Fault> {
    let mut reader = Reader { file, position: 0, length };
    if reader.length < 4 || reader.bytes()? != *b"GGUF" {
        return Err(Fault::NotGguf(if reader.length == 0 { "it is empty" } else { "it does not start with \"GGUF\"" }));
    }
    match reader.u32()? {
        2 | 3 => {}
        version => return Err(Fault::Version(version)),
    }
    let (tensors, keys) = (reader.count(MOST_ENTRIES, "tensors")?, reader.count(MOST_ENTRIES, "keys")?);
    let metadata = reader.metadata(keys)?;
    let alignment = metadata.number("general.alignment").unwrap_or(DEFAULT_ALIGNMENT);
    if !alignment.is_power_of_two() {
        return Err(Fault::Damaged(format!("its alignment, {alignment}, is no power of two")));
    }
    let mut tensors = (0..tensors).map(|_| reader.tensor()).collect::<Result<Vec<_>, _>>()?;
    measure(&mut tensors, blocks, reader.position.next_multiple_of(alignment), reader.length)?;
    Ok(Gguf { tensors, metadata })
}

/// Fills in each tensor's size in bytes, and checks that the file is long enough to hold them all.
fn measure(tensors: &mut [Weights], blocks: Blocks<'_>, data_start: u64, length: u64) -> Result<(), Fault> {
    tensors.sort_by_key(|tensor| tensor.offset);
    let (mut next, mut needs) = (length.saturating_sub(data_start), 0);
    for tensor in tensors.iter_mut().rev() {
        let damaged = |what: &str| Fault::Damaged(format!("the tensor {:?} {what}", tensor.name));
        let elements = tensor.shape.iter().try_fold(1_usize, |product, &extent| product.checked_mul(extent));
        let elements = elements.filter(|&elements| elements < 1 << 48).ok_or_else(|| damaged("is impossibly large"))?;
        tensor.bytes = match blocks(tensor.ty) {
            Some((block, bytes)) if tensor.shape[0].is_multiple_of(block) => (elements / block * bytes) as u64,
            Some(_) => return Err(damaged("has rows that are not whole blocks")),
            // If the core lacks the type, the tensor is assumed to extend to the next one.
            None => next.saturating_sub(tensor.offset),
        };
        needs = data_start.saturating_add(tensor.offset).saturating_add(tensor.bytes).max(needs);
        next = tensor.offset;
    }
    if needs > length { Err(Fault::DataCutShort { has: length, needs }) } else { Ok(()) }
}

impl<R: Read + Seek> Reader<R> {
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let mut bytes = [0; N];
        self.file.read_exact(&mut bytes)?;
        self.position += N as u64;
        Ok(bytes)
    }

    fn u32(&mut self) -> Result<u32, Fault> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64, Fault> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn count(&mut self, limit: u64, what: &str) -> Result<u64, Fault> {
        let count = self.u64()?;
        if count > limit {
            Err(Fault::Damaged(format!("it claims {count} {what}, and the limit is {limit}")))
        } else {
            Ok(count)
        }
    }

    fn name(&mut self) -> Result<String, Fault> {
        let mut bytes = vec![0; self.count(LONGEST_NAME, "bytes in a name")? as usize];
        self.file.read_exact(&mut bytes)?;
        self.position += bytes.len() as u64;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn check_room(&self, bytes: u64) -> Result<(), Fault> {
        if bytes > self.length.saturating_sub(self.position) { Err(Fault::HeaderCutShort) } else { Ok(()) }
    }

    fn skip(&mut self, bytes: u64) -> Result<(), Fault> {
        self.check_room(bytes)?;
        self.position += bytes;
        Ok(self.file.seek_relative(bytes as i64)?)
    }

    fn metadata(&mut self, keys: u64) -> Result<Metadata, Fault> {
        let mut metadata = Metadata::default();
        for _ in 0..keys {
            let (key, kind) = (self.name()?, self.u32()?);
            if (key.as_str(), kind) == ("general.architecture", STRING) {
                metadata.architecture = self.name()?;
                continue;
            }
            let (kind, count) = if kind == ARRAY { (self.u32()?, self.u64()?) } else { (kind, 1) };
            metadata.numbers.extend(self.integers(kind, count)?.map(|values| (key, values)));
        }
        Ok(metadata)
    }

    /// Reads values if they are a few integers, and skips any others.
    fn integers(&mut self, kind: u32, count: u64) -> Result<Option<Vec<u64>>, Fault> {
        let size = match kind {
            0 | 1 | 7 => 1,
            2 | 3 => 2,
            4..=6 => 4,
            10..=12 => 8,
            STRING => {
                self.check_room(count.saturating_mul(8))?;
                return (0..count).try_for_each(|_| self.u64().and_then(|length| self.skip(length))).map(|()| None);
            }
            _ => return Err(Fault::Damaged(format!("a value has the unknown type {kind}"))),
        };
        if FLOATS.contains(&kind) || count > LONGEST_KEPT {
            return self.skip(count.saturating_mul(size)).map(|()| None);
        }
        let mut integer = || {
            let mut bytes = [0; 8];
            self.file.read_exact(&mut bytes[..size as usize])?;
            self.position += size;
            Ok(u64::from_le_bytes(bytes))
        };
        (0..count).map(|_| integer()).collect::<Result<_, _>>().map(Some)
    }

    fn tensor(&mut self) -> Result<Weights, Fault> {
        let (name, dimensions, mut shape) = (self.name()?, self.u32()? as usize, [1; 4]);
        let Some(extents) = shape.get_mut(..dimensions) else {
            return Err(Fault::Damaged(format!("the tensor {name:?} has {dimensions} dimensions")));
        };
        for extent in extents {
            *extent = usize::try_from(self.u64()?).unwrap_or(usize::MAX);
        }
        Ok(Weights { name, ty: Type(self.u32()? as i32), shape, offset: self.u64()?, bytes: 0 })
    }
}
