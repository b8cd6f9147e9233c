//! Builds `davit-runner` and `davit-agent`, for `src/site.rs` and `src/tunnel.rs` to embed.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use sha2::{Digest, Sha256};

fn main() -> Result<(), Box<dyn Error>> {
    let programs = [
        ("davit-runner", ["slurm/runner", "slurm/protocol"], "RUNNER_DIGEST"),
        ("davit-agent", ["agent", "tunnel"], "AGENT_DIGEST"),
    ];
    for (name, sources, variable) in programs {
        davit_native::embed(name, &sources)?;
        let program = fs::read(Path::new(&env::var("OUT_DIR")?).join(name))?;
        println!("cargo::rustc-env={variable}={:.16x}", Sha256::digest(program));
    }
    Ok(())
}
