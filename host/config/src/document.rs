//! Reading a TOML file, with errors that point into it.

use std::path::Path;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;

use crate::files;

/// A TOML file whose errors say `FILE:LINE:COLUMN`. They never quote the line, which may hold a secret.
pub struct Document<'a> {
    path: &'a Path,
    text: String,
    line_starts: Vec<usize>,
}

impl<'a> Document<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        let text = files::read_text(path)?;
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Ok(Self { path, text, line_starts })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = self.text.get(self.line_starts[self.line(offset) - 1]..offset).unwrap_or_default();
            anyhow!("{}:{}: {}", self.place(offset), line.chars().count() + 1, error.message())
        })
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub fn place(&self, offset: usize) -> String {
        format!("{}:{}", self.path.display(), self.line(offset))
    }

    fn line(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= offset)
    }
}
