//! Lists the files of the SDK and the WIT, for `src/new.rs` to embed and `davit new` to copy.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

const SOURCES: [&str; 5] = ["wit", "guests/sdk/src", "guests/sdk/Cargo.toml", "guests/Cargo.toml", "guests/Cargo.lock"];
const EXTENSIONS: [&str; 4] = ["rs", "wit", "toml", "lock"];

fn main() -> Result<(), Box<dyn Error>> {
    let manifest = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let root = manifest.ancestors().nth(2).ok_or("the repository has no root")?;
    let mut pending = SOURCES.map(|source| root.join(source)).to_vec();
    for path in &pending {
        println!("cargo::rerun-if-changed={}", path.display());
    }

    let mut entries = Vec::new();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            for entry in fs::read_dir(&path)? {
                pending.push(entry?.path());
            }
        } else if path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension == *known)) {
            entries.push(format!("({:?}, include_str!({path:?}))", path.strip_prefix(root)?));
        }
    }
    entries.sort();
    let list = PathBuf::from(env::var("OUT_DIR")?).join("sdk_sources.rs");
    Ok(fs::write(list, format!("&[{}]", entries.join(",")))?)
}
