//! Finding the files of an Ollama model by its name, from Ollama's manifests on disk.
//!
//! `HOST/NAMESPACE/MODEL:TAG` has the manifest `manifests/HOST/NAMESPACE/MODEL/TAG`, whose layers name files in `blobs`.

use crate::os::{file_name, variable};
use serde::Deserialize;
use std::path::{Path, PathBuf};

/// Where the Linux installer's service, the distributions' packages and the snap keep their models.
const SYSTEM_STORES: [&str; 4] = [
    "/usr/share/ollama/.ollama/models",
    "/var/lib/ollama/.ollama/models",
    "/var/lib/ollama",
    "/var/snap/ollama/common/models",
];
const MODEL_LAYER: &str = "application/vnd.ollama.image.model";
const LARGEST_MANIFEST: u64 = 1 << 20;
/// How many of Ollama's models an error lists.
const MOST_LISTED: usize = 12;

#[derive(Deserialize)]
struct Manifest {
    layers: Option<Vec<Layer>>,
}

#[derive(Deserialize)]
struct Layer {
    #[serde(rename = "mediaType")]
    media_type: String,
    digest: String,
}

/// One model in a store.
struct Stored {
    store: PathBuf,
    /// Its host, namespace, model and tag.
    parts: [String; 4],
}

/// The GGUF files of the model, or else what is wrong, as a clause.
pub fn files_of(name: &str) -> Result<Vec<PathBuf>, String> {
    let (mut stored, mut unreadable) = (Vec::new(), Vec::new());
    for store in stores() {
        match store.join("manifests").read_dir() {
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                unreadable.push(format!("; {} cannot be read: {error}", store.display()));
            }
            _ => stored.extend(models_in(&store)),
        }
    }
    let name = name.trim();
    let tagged = if file_name(name.as_ref()).contains(':') { name.to_owned() } else { format!("{name}:latest") };
    if let Some(model) = stored.iter().find(|model| model.is_called(&tagged)) {
        return model.files();
    }
    let mut known: Vec<_> = stored.iter().map(Stored::short_name).collect();
    // The same model under another tag is the likeliest to be meant.
    known.sort_by_key(|known| !known.starts_with(name.split(':').next().unwrap_or(name)));
    known.truncate(MOST_LISTED);
    let known = if known.is_empty() { String::new() } else { format!("; it has {}", known.join(", ")) };
    Err(format!("Ollama has no model of that name{known}{}", unreadable.concat()))
}

fn stores() -> Vec<PathBuf> {
    // Ollama strips spaces and quotes from its variables too.
    let chosen = variable("OLLAMA_MODELS").map(|value| match value.to_str() {
        Some(text) => super::from_home(text.trim().trim_matches(['"', '\'']).as_ref()),
        None => value.into(),
    });
    let usual = std::env::home_dir().map(|home| home.join(".ollama/models"));
    chosen.into_iter().chain(usual).chain(SYSTEM_STORES.map(PathBuf::from)).collect()
}

fn models_in(store: &Path) -> Vec<Stored> {
    let pattern = glob::Pattern::escape(&store.to_string_lossy()) + "/manifests/*/*/*/*";
    let stored = |manifest: PathBuf| {
        let parts = [3, 2, 1, 0].map(|level| manifest.ancestors().nth(level).map(file_name).unwrap_or_default());
        Stored { store: store.into(), parts }
    };
    glob::glob(&pattern).into_iter().flatten().flatten().map(stored).collect()
}

impl Stored {
    /// The names that mean this model, shortest first. Ollama's own host, and then `library`, may be left out.
    fn names(&self) -> Vec<String> {
        let [host, namespace, _, tag] = &self.parts;
        let optional = if host.contains("ollama") { 1 + usize::from(namespace == "library") } else { 0 };
        (0..=optional).rev().map(|omitted| format!("{}:{tag}", self.parts[omitted..3].join("/"))).collect()
    }

    fn short_name(&self) -> String {
        self.names().swap_remove(0)
    }

    fn is_called(&self, name: &str) -> bool {
        self.names().iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    fn files(&self) -> Result<Vec<PathBuf>, String> {
        let file = self.store.join("manifests").join(PathBuf::from_iter(&self.parts));
        let unusable = |why: String| format!("Ollama's manifest {} {why}", file.display());
        if !file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() <= LARGEST_MANIFEST) {
            return Err(unusable(format!("is not a plain file of at most {LARGEST_MANIFEST} bytes")));
        }
        let text = std::fs::read(&file).map_err(|error| unusable(format!("cannot be read: {error}")))?;
        let manifest: Manifest =
            serde_json::from_slice(&text).map_err(|error| unusable(format!("is damaged: {error}")))?;
        let blob = |Layer { digest, .. }: Layer| match digest.bytes().all(|it| it.is_ascii_alphanumeric() || it == b':')
        {
            true => Ok(self.store.join("blobs").join(digest.replace(':', "-"))),
            false => Err(unusable(format!("is damaged: {digest:?} is no digest"))),
        };
        let layers = manifest.layers.into_iter().flatten().filter(|layer| layer.media_type == MODEL_LAYER);
        let files = layers.map(blob).collect::<Result<Vec<_>, _>>()?;
        if files.is_empty() { Err(unusable("names no GGUF file, as for a cloud model".into())) } else { Ok(files) }
    }
}
