//! Compiles `programs` for each kind of machine that this Rust has a library for, for `src/programs.rs` to embed.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Go's name for each, and Rust's.
const ARCHITECTURES: [(&str, &str); 2] = [("amd64", "x86_64"), ("arm64", "aarch64")];
/// Rust's own linker needs no C toolchain for the target.
const FLAGS: &str = "--edition=2024 -Dwarnings -Copt-level=s -Clto -Cpanic=abort -Cstrip=symbols \
    -Crelocation-model=static -Clinker=rust-lld -Clinker-flavor=ld.lld -Clink-self-contained=no";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=programs");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut entries = String::new();
    for (architecture, cpu) in ARCHITECTURES {
        let targets = ["gnu", "musl"].map(|library| format!("{cpu}-unknown-linux-{library}"));
        let Some(target) = targets.iter().find(|target| is_installed(target)) else { continue };
        entries += &format!("Programs {{ architecture: {architecture:?},");
        for name in ["relay", "prober"] {
            let (source, program) = (format!("programs/{name}.rs"), out.join(format!("{name}-{architecture}")));
            let mut compile = rustc();
            compile.args(FLAGS.split_whitespace()).args(["--target", target, &source, "-o"]).arg(&program);
            if !compile.status()?.success() {
                return Err(format!("cannot compile the {name} for {target}").into());
            }
            entries += &format!("{name}: include_bytes!({program:?}),");
        }
        entries += "},";
    }
    Ok(fs::write(out.join("programs.rs"), format!("&[{entries}]"))?)
}

/// Under Clippy, the wrapper lints the programs too.
fn rustc() -> Command {
    let rustc = env::var_os("RUSTC").unwrap_or("rustc".into());
    let Some(wrapper) = env::var_os("RUSTC_WORKSPACE_WRAPPER").filter(|wrapper| !wrapper.is_empty()) else {
        return Command::new(rustc);
    };
    let mut command = Command::new(wrapper);
    command.arg(rustc);
    command
}

fn is_installed(target: &str) -> bool {
    let asked = rustc().args(["--print", "target-libdir", "--target", target]).output();
    asked.is_ok_and(|answer| Path::new(String::from_utf8_lossy(&answer.stdout).trim_end()).is_dir())
}
