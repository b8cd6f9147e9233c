//! Builds this repository's guests into `target/providers`.

use std::path::Path;

use anyhow::{Context, Result, bail};
use davit_componentize::Project;

const USAGE: &str = "usage: davit-componentize [--project FOLDER] [--out FOLDER] [NAME...]";

fn main() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).context("the repository has no root")?;
    let mut project = Project { folder: root.join("guests"), target_dir: Some(root.join("target/guests")) };
    let mut out = root.join("target/providers");
    let mut names = Vec::new();

    let mut arguments = std::env::args().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--project" => project.folder = arguments.next().context(USAGE)?.into(),
            "--out" => out = arguments.next().context(USAGE)?.into(),
            flag if flag.starts_with('-') => bail!(USAGE),
            _ => names.push(argument),
        }
    }
    for component in project.build(&names)? {
        println!("{}", component.write_into(&out)?.display());
    }
    Ok(())
}
