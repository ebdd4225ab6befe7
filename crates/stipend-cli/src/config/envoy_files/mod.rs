//! Reads `envoy.config`, the YAML files of envoyproxy/ratelimit, into a tree of rules.

mod reader;
mod yaml;

use std::fs;
use std::path::{Path, PathBuf};

use stipend::internal::DescriptorTree;

use super::document::Document;
use super::{ConfigSource, read_file};
use reader::Reader;

const MAX_PATHS: usize = 10_000;

#[derive(Default)]
pub(super) struct EnvoyFiles {
    pub(super) tree: DescriptorTree,
    pub(super) warnings: Vec<String>,
}

impl EnvoyFiles {
    /// `path` is a file or a folder. An error names the file, the line and the column.
    pub(super) fn load(path: &Path, merges_domains: bool) -> Result<Self, String> {
        let mut reader = Reader::new(merges_domains);
        let mut paths = Vec::new();
        list(path, &mut paths)?;
        paths.retain(|path| !path.is_dir());
        if paths.is_empty() {
            return Err(format!("the folder {} has no file", path.display()));
        }
        // A pipe would be read for ever.
        if let Some(path) = paths.iter().find(|path| path.exists() && !path.is_file()) {
            return Err(format!("{} is not a regular file", path.display()));
        }
        for path in paths {
            let text = read_file(&path).map_err(|failure| failure.to_string())?;
            reader.read(&path.display().to_string(), &text)?;
        }
        Ok(reader.files)
    }
}

/// Adds `path` and all that is below it, in the order of their names. Names that start with a dot are
/// left out, since a Kubernetes volume has a second copy of each file under such a name.
fn list(path: &Path, paths: &mut Vec<PathBuf>) -> Result<(), String> {
    if paths.len() == MAX_PATHS {
        return Err(format!("there are more than {MAX_PATHS} files and folders"));
    }
    paths.push(path.to_owned());
    if !path.is_dir() {
        return Ok(());
    }
    let names = fs::read_dir(path).and_then(|all| all.map(|it| Ok(it?.file_name())).collect());
    let mut names: Vec<_> =
        names.map_err(|error| format!("{}: cannot be read: {error}", path.display()))?;
    names.retain(|name| !name.as_encoded_bytes().starts_with(b"."));
    names.sort();
    names.iter().try_for_each(|name| list(&path.join(name), paths))
}

impl ConfigSource {
    pub(super) fn envoy_files(&self, document: &Document) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        if let Some(toml::Value::String(path)) = document.get("envoy.config") {
            let _ = list(&self.folder().join(path), &mut paths);
        }
        paths
    }
}
