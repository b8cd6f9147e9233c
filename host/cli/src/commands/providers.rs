//! `davit providers`: lists the bundled providers.

use std::process::ExitCode;

use anyhow::Result;
use davit_config::{Source, bundled};

use crate::output;

pub fn run() -> Result<ExitCode> {
    let row = |name: &&str| {
        let place = match Source::resolve(name) {
            Ok(source) => source.path().map_or("bundled".into(), |path| path.display().to_string()),
            Err(_) => "not in this build".into(),
        };
        [(*name).to_owned(), place]
    };
    output::print(&output::table("", bundled::names().iter().map(row)))?;
    Ok(ExitCode::SUCCESS)
}
