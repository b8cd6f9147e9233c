//! `davit check`: tries all that `davit run` would need, and prints what it finds.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use davit_config::RunArgs;
use davit_config::text::one_line;
use davit_daemon::{Finding, Verdict};

use crate::output;

pub async fn run(args: RunArgs) -> Result<ExitCode> {
    let config = args.load()?;
    let nodes = config.nodes.len();
    let mut failures = 0;
    davit_daemon::check(config, |title, findings| {
        output::print(&format!("{title}\n"))?;
        for Finding { subject, verdict, text } in findings {
            failures += usize::from(verdict == Verdict::Failure);
            let verdict = match verdict {
                Verdict::Ok => "ok",
                Verdict::Warning => "WARN",
                Verdict::Failure => "FAIL",
            };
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
