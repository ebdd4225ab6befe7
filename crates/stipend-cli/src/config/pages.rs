//! Finds and loads the pages that a configuration's `body` settings name.

use std::path::{Path, PathBuf};

use toml::Value;

use super::document::Document;
use super::{ConfigError, ConfigFile, ConfigSource};

impl ConfigFile {
    pub(super) fn load_pages(&mut self, folder: &Path) -> Result<(), ConfigError> {
        if let Some(body) = &mut self.response.body {
            body.load("response.body", folder)?;
        }
        for (index, rule) in self.rule.0.iter_mut().enumerate() {
            if let Some(body) = &mut rule.body {
                body.load(&format!("rule.{index}.body"), folder)?;
            }
        }
        Ok(())
    }
}

impl ConfigSource {
    /// The files and folders that a configuration's `text` names as pages or as `envoy.config`, even if
    /// they are missing.
    pub fn named_files(&self, text: &str) -> Vec<PathBuf> {
        // Most files have neither, and a large one takes long to parse.
        let names_any = text.contains("body") || text.contains("envoy");
        let Some(Ok(mut document)) = names_any.then(|| Document::parse("", text)) else {
            return Vec::new();
        };
        // Loading reports these errors.
        let _ = document.expand_variables();
        [self.page_files(&document), self.envoy_files(&document)].concat()
    }

    fn page_files(&self, document: &Document) -> Vec<PathBuf> {
        let rules = match document.get("rule") {
            Some(Value::Array(rules)) => rules,
            one => Vec::from_iter(one),
        };
        let file_of =
            |section: Value| Some(self.folder().join(section.get("body")?.get("file")?.as_str()?));
        rules.into_iter().chain(document.get("response")).filter_map(file_of).collect()
    }
}
