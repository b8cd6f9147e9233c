//! `davit check`: tries all that `davit run` would need, and prints what it finds.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use davit_config::RunArgs;
use davit_config::text::one_line;

use crate::output;

pub async fn run(args: RunArgs) -> Result<ExitCode> {
    let config = args.load()?;
    let nodes = config.nodes.len();
    let mut failures = 0;
    davit_daemon::check(config, |title, findings| {
        output::print(&format!("{title}\n"))?;
        for (subject, outcome) in findings {
            failures += usize::from(outcome.is_err());
            let (verdict, text) = outcome.map_or_else(|error| ("FAIL", format!("{error:#}")), |text| ("ok", text));
            let lines: Vec<_> = text.lines().map(one_line).collect();
            output::print(&format!("  {verdict:4}  {subject:11}  {}\n", lines.join("\n        ")))?;
        }
        Ok(())
    })
    .await?;
    ensure!(failures == 0, "{failures} check(s) failed");
    output::print(&format!("{nodes} node(s) checked, and nothing changed\n"))?;
    Ok(ExitCode::SUCCESS)
}
