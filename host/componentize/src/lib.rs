//! Builds Rust guests with Cargo and turns them into components.
//!
//! [`Project::build`] runs Cargo for the Wasm target, and [`encode`] wraps each module that it makes as a [`Component`].
//! The build script that bundles the providers, `davit build` and the `davit-componentize` command all use it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

pub const TARGET: &str = "wasm32-unknown-unknown";

/// What to tell someone whose Rust cannot build guests.
pub const ADD_TARGET: &str = "run `rustup target add wasm32-unknown-unknown`";
/// Enough for most calls. Growing an instance's memory, and shrinking it for the next, costs system calls.
const INITIAL_HEAP: usize = 128 << 10;

pub struct Component {
    /// Its package's name, without any `davit-` prefix.
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Component {
    /// Writes `NAME.wasm`, all at once and only if it differs, because a running node swaps to a file that changes.
    pub fn write_into(&self, folder: &Path) -> Result<PathBuf> {
        let path = folder.join(format!("{}.wasm", self.name));
        if fs::read(&path).is_ok_and(|present| present == self.bytes) {
            return Ok(path);
        }
        let partial = folder.join(format!(".{}.{}", self.name, std::process::id()));
        fs::create_dir_all(folder)
            .and_then(|()| fs::write(&partial, &self.bytes))
            .and_then(|()| fs::rename(&partial, &path))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

/// A Cargo package or workspace whose `cdylib` crates are guests.
pub struct Project {
    pub folder: PathBuf,
    /// None leaves the choice to Cargo.
    pub target_dir: Option<PathBuf>,
}

impl Project {
    /// Builds the named guests, or all of them if none is named. Cargo's progress goes to standard error.
    pub fn build(&self, names: &[String]) -> Result<Vec<Component>> {
        ensure!(target_folder()?.is_dir(), "this Rust has no {TARGET} target: {ADD_TARGET}");
        let mut guests = self.guests()?;
        if let Some(unknown) = names.iter().find(|name| guests.iter().all(|guest| guest.name != **name)) {
            let known: Vec<_> = guests.iter().map(|guest| guest.name.as_str()).collect();
            bail!("{} has no guest `{unknown}`; it has {}", self.folder.display(), known.join(", "));
        }
        guests.retain(|guest| names.is_empty() || names.contains(&guest.name));

        let mut cargo = self.cargo()?;
        cargo.args(["build", "--release", "--target", TARGET, "--message-format", "json-render-diagnostics"]);
        cargo.arg("--config").arg(format!("target.{TARGET}.rustflags = ['-Clink-arg=--initial-heap={INITIAL_HEAP}']"));
        cargo.args(guests.iter().flat_map(|guest| ["--package", &guest.package_id]));
        if let Some(folder) = &self.target_dir {
            cargo.arg("--target-dir").arg(folder);
        }
        let messages = json_output(cargo)?;
        guests.into_iter().map(|guest| guest.component(&messages)).collect()
    }

    fn guests(&self) -> Result<Vec<Guest>> {
        let mut cargo = self.cargo()?;
        cargo.args(["metadata", "--no-deps", "--format-version", "1"]);
        let guests: Vec<_> = json_output(cargo)?
            .iter()
            .flat_map(|metadata| items(&metadata["packages"]))
            .filter(|package| items(&package["targets"]).flat_map(|t| items(&t["kind"])).any(|kind| kind == "cdylib"))
            .filter_map(|package| Some(Guest::new(package["name"].as_str()?, package["id"].as_str()?)))
            .collect();
        ensure!(!guests.is_empty(), "{} has no guest: set crate-type = [\"cdylib\"] in [lib]", self.folder.display());
        Ok(guests)
    }

    fn cargo(&self) -> Result<Command> {
        ensure!(self.folder.join("Cargo.toml").is_file(), "{} holds no Cargo.toml", self.folder.display());
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        // Flags and lint drivers meant for the host would break a Wasm build, or make it start again.
        for variable in ["RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER"] {
            cargo.env_remove(variable);
        }
        cargo.current_dir(&self.folder);
        Ok(cargo)
    }
}

/// Where the Wasm target's standard library is, or would be if it were installed.
pub fn target_folder() -> Result<PathBuf> {
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.args(["--print", "target-libdir", "--target", TARGET]);
    Ok(output(rustc)?.trim_end().into())
}

/// Turns a core module that was built with `wit-bindgen` into a component.
pub fn encode(module: &[u8]) -> Result<Vec<u8>> {
    wit_component::ComponentEncoder::default().validate(true).module(module)?.encode()
}

struct Guest {
    name: String,
    package_id: String,
}

impl Guest {
    fn new(package: &str, package_id: &str) -> Self {
        Self { name: package.strip_prefix("davit-").unwrap_or(package).into(), package_id: package_id.into() }
    }

    fn component(self, messages: &[Value]) -> Result<Component> {
        let module = messages
            .iter()
            .filter(|message| message["package_id"] == self.package_id)
            .flat_map(|message| items(&message["filenames"]).filter_map(Value::as_str))
            .find(|file| file.ends_with(".wasm"))
            .with_context(|| format!("Cargo made no Wasm module for `{}`", self.name))?;
        let bytes = encode(&fs::read(module)?).with_context(|| format!("cannot turn {module} into a component"))?;
        Ok(Component { name: self.name, bytes })
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn output(mut command: Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed; its messages are above");
    Ok(String::from_utf8(output.stdout)?)
}

/// Lines that are not JSON come from procedural macros that print.
fn json_output(command: Command) -> Result<Vec<Value>> {
    Ok(output(command)?.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
}
