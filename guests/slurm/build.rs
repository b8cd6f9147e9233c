//! Builds `davit-runner`, for `src/site.rs` to embed.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use sha2::{Digest, Sha256};

fn main() -> Result<(), Box<dyn Error>> {
    davit_native::embed("davit-runner", &["slurm/runner", "slurm/protocol"])?;
    let runner = fs::read(Path::new(&env::var("OUT_DIR")?).join("davit-runner"))?;
    println!("cargo::rustc-env=RUNNER_DIGEST={:.16x}", Sha256::digest(runner));
    Ok(())
}
