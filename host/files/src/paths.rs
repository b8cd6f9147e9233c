//! Paths as people write them in settings.

use std::path::Path;

pub fn expand_home(path: &str) -> String {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest).display().to_string(),
        _ => path.to_owned(),
    }
}

/// Makes a relative path start at `folder`.
pub fn rebase(path: &mut String, folder: &Path) {
    if !path.is_empty() && !path.starts_with("~/") {
        *path = folder.join(&*path).display().to_string();
    }
}
