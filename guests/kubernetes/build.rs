//! Builds `davit-agent` and its `loader`, for `src/agent.rs` to embed.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use sha2::{Digest, Sha256};

const LOADER_FLAGS: &str = "--edition=2024 --crate-name=loader -Dwarnings -Copt-level=s -Clto -Cpanic=abort \
    -Cstrip=symbols -Crelocation-model=static -Clinker=rust-lld -Clinker-flavor=ld.lld -Clink-self-contained=no";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=loader");
    println!("cargo::rustc-env=AGENT_ARCHITECTURE={}", davit_native::ARCHITECTURE.unwrap_or_default());
    davit_native::embed("davit-agent", &["agent", "tunnel"])?;

    let out = PathBuf::from(env::var("OUT_DIR")?);
    compile_loader(&out.join("loader"))?;

    let both = [fs::read(out.join("davit-agent"))?, fs::read(out.join("loader"))?].concat();
    let digest: String = Sha256::digest(both)[..10].iter().map(|byte| format!("{byte:02x}")).collect();
    println!("cargo::rustc-env=AGENT_DIGEST={digest}");
    Ok(())
}

fn compile_loader(program: &Path) -> Result<(), Box<dyn Error>> {
    if davit_native::ARCHITECTURE.is_none() {
        return Ok(fs::write(program, [])?);
    }
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.args(LOADER_FLAGS.split_whitespace()).args(["loader/main.rs", "-o"]).arg(program);
    if rustc.status()?.success() { Ok(()) } else { Err("cannot compile the agent's loader".into()) }
}
