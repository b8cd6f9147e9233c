//! `davit new`: a provider's project, with its own copy of the SDK and the WIT.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use toml::{Table, Value};

/// The repository's `wit` and `guests/sdk`, with the guests' manifest and lock, each under its path there.
static SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sdk_sources.rs"));

const PLACEHOLDER: &str = "PROVIDER_NAME";
const TEMPLATE: [(&str, &str); 10] = [
    ("Cargo.toml", include_str!("../template/Cargo.toml.in")),
    (".gitignore", include_str!("../template/gitignore")),
    ("README.md", include_str!("../template/README.md")),
    ("pod.yaml", include_str!("../template/pod.yaml")),
    ("scenarios/pod.yaml", include_str!("../template/scenarios/pod.yaml")),
    ("src/lib.rs", include_str!("../template/src/lib.rs")),
    ("src/logs.rs", include_str!("../template/src/logs.rs")),
    ("src/workloads.rs", include_str!("../template/src/workloads.rs")),
    ("rustfmt.toml", include_str!("../../../rustfmt.toml")),
    ("davit/LICENSE", include_str!("../../../LICENSE")),
];

/// `davit-NAME`, the default name of its Node, must fit in a label.
const LONGEST_NAME: usize = 57;

/// Makes the project in `folder`, and returns the provider's name, which is the folder's.
pub fn new_project(folder: &Path) -> Result<String> {
    let whole = std::path::absolute(folder).context("give the provider a name")?;
    let name = whole.file_name().unwrap_or_default().to_string_lossy();
    check_name(&name)?;
    let is_free = !folder.exists() || fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_free, "{} exists and is not an empty folder; choose another name", folder.display());

    for (path, text) in files(&name)? {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(name.into_owned())
}

fn check_name(name: &str) -> Result<()> {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit());
    ensure!(
        name.split('-').all(is_word) && name.len() <= LONGEST_NAME,
        "{name:?} cannot name a provider: use at most {LONGEST_NAME} lower-case letters and digits, with single \
         hyphens between them, such as `my-cloud`"
    );
    ensure!(name != "sdk", "`sdk` is the name of the SDK's own crate; choose another");
    Ok(())
}

fn files(name: &str) -> Result<Vec<(String, String)>> {
    let mut files: Vec<_> = TEMPLATE.map(|(path, text)| (path.to_owned(), text.replace(PLACEHOLDER, name))).into();
    for &(path, text) in SOURCES {
        // The SDK finds the WIT two folders up.
        let copy = format!("davit/{}", path.replacen("guests/", "rust/", 1));
        match path {
            "guests/Cargo.toml" => {}
            // Cargo keeps the versions that the SDK was tested with, and drops the entries that are not needed.
            "guests/Cargo.lock" => files.push(("Cargo.lock".into(), text.into())),
            "guests/sdk/Cargo.toml" => files.push((copy, standalone_manifest(text)?)),
            _ => files.push((copy, text.into())),
        }
    }
    Ok(files)
}

/// The SDK's manifest, with all that it inherits from the guests' workspace written out.
fn standalone_manifest(text: &str) -> Result<String> {
    let root = SOURCES.iter().find(|(path, _)| *path == "guests/Cargo.toml").context("the SDK has no workspace")?;
    let root: Table = root.1.parse()?;
    let mut manifest: Table = text.parse()?;
    manifest.remove("lints");
    for section in ["package", "dependencies"] {
        for (key, value) in manifest.get_mut(section).and_then(Value::as_table_mut).into_iter().flatten() {
            if value.get("workspace").is_some() {
                let inherited = root.get("workspace").and_then(|workspace| workspace.get(section)?.get(key));
                *value = inherited.with_context(|| format!("the SDK's workspace lacks {section}.{key}"))?.clone();
            }
        }
    }
    Ok(manifest.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_must_suit_a_crate_a_node_and_a_taint() {
        for name in ["a", "my-cloud", "9p", "std"] {
            assert!(check_name(name).is_ok(), "{name}");
        }
        for name in ["", "My", "a_b", "a b", "-a", "a-", "a--b", "a.b", "é", "a\"", "sdk", &"a".repeat(58)] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }

    #[test]
    fn the_copy_of_the_sdk_needs_nothing_from_the_repository() {
        let files = files("x").unwrap();
        let text = |path: &str| &files.iter().find(|(name, _)| name == path).unwrap().1;
        assert!(!text("davit/rust/sdk/Cargo.toml").contains("workspace"));
        assert!(text("davit/wit/exports.wit").starts_with("package davit:provider@"));
        assert!(files.iter().all(|(_, text)| !text.contains(PLACEHOLDER)));
    }
}
