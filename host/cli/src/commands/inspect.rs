//! `davit inspect`: what a component is and what it wants, with no cluster, and no network unless asked.

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::Result;
use davit_config::ProviderFlags;
use davit_config::text::one_line;
use davit_lifecycle::{FEATURES, Severity, supports};
use davit_model::{Profile, ProviderInfo, Setting};
use davit_registry::Loader;
use davit_sandbox::{Budget, Component, Inspection};
use serde_json::json;

use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// A bundled provider's name, a component's path, or an oci:// reference
    #[arg(value_name = "NAME|FILE|oci://…")]
    provider: String,
    /// A setting; features and grants may depend on it
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The form of the answer
    #[arg(short, long, default_value = "table")]
    output: Format,
    /// Print only the grants, as a file for `davit run --grant`
    #[arg(long, conflicts_with = "output")]
    grants: bool,
    /// Let the component reach all that it asks for, once, so that the grants include its pods' networks
    #[arg(long, requires = "grants")]
    ask_backend: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let has_settings = !args.set.is_empty();
    let spec = ProviderFlags::named(args.provider, args.set).spec()?;
    let loader = Loader::new(None, Budget::default())?;
    if args.ask_backend {
        output::print(&loader.grants_from_backend(&spec).await?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let (component, config) = loader.load(&spec).await?;
    // People inspect to learn the settings, so lacking them is no failure.
    let inspection = match loader.sandbox.inspect(&component, &config).await {
        Err(error) if has_settings || args.grants => return Err(error),
        inspection => inspection.map_err(|error| format!("{error:#}")),
    };
    let text = match (&inspection, args.output) {
        (Ok(inspection), _) if args.grants => inspection.grants.clone(),
        (_, Format::Table) => render(&component, config.trusted, &inspection)?,
        (_, Format::Json) => {
            let about = component.description();
            let answer = json!({
                "name": about.name, "version": about.version, "summary": about.summary, "digest": component.digest(),
                "trusted": config.trusted, "capabilities": capabilities(&component), "settings": about.settings,
                "profile": inspection.as_ref().ok().map(|found| &found.profile),
                "features": inspection.as_ref().ok().map(|found| features(&component, &found.profile)),
                "grants": inspection.as_ref().ok().map(|found| &found.grants),
                "error": inspection.as_ref().err(),
            });
            format!("{answer:#}\n")
        }
    };
    output::print(&text)?;
    Ok(ExitCode::SUCCESS)
}

fn capabilities(component: &Component) -> Vec<String> {
    let all = json!(component.capabilities());
    let exported = all.as_object().into_iter().flatten().filter(|(_, exported)| **exported == true);
    exported.map(|(name, _)| name.replace('_', "-")).collect()
}

/// What happens to a pod that uses each feature: `yes`, `ignored` or `refused`. It counts what the host adds.
fn features(component: &Component, profile: &Profile) -> Vec<(String, &'static str)> {
    let provider = ProviderInfo {
        description: component.description().clone(),
        profile: profile.clone(),
        capabilities: component.capabilities(),
        digest: component.digest().to_owned(),
    };
    let known = FEATURES.iter().map(|feature| match feature.severity {
        _ if supports(&provider, feature.name) => (feature.name.to_owned(), "yes"),
        Severity::Warn => (feature.name.to_owned(), "ignored"),
        Severity::Refuse => (feature.name.to_owned(), "refused"),
    });
    let own = profile.features.iter().filter(|name| FEATURES.iter().all(|feature| feature.name != *name));
    known.chain(own.map(|name| (name.clone(), "yes"))).collect()
}

fn render(component: &Component, trusted: bool, inspection: &Result<Inspection, String>) -> Result<String> {
    let about = component.description();
    let facts = [
        ("Name:", about.name.clone()),
        ("Version:", about.version.clone()),
        ("Summary:", about.summary.clone()),
        ("SHA-256:", component.digest().to_owned()),
        ("Capabilities:", capabilities(component).join(", ")),
    ];
    let mut text = output::table("", facts.map(|(name, value)| [name.to_owned(), value]));
    let settings = output::table("  ", about.settings.iter().map(setting_row));
    write!(text, "\nSettings:\n{}", if settings.is_empty() { "  none\n" } else { &settings })?;
    let Inspection { profile, grants } = match inspection {
        Ok(inspection) => inspection,
        Err(reason) => return Ok(format!("{text}\nFor its features and grants, add --set: {}\n", one_line(reason))),
    };
    writeln!(text, "\nPod features ({}):", one_line(&profile.os))?;
    let honoured = features(component, profile).into_iter().filter(|(_, support)| *support == "yes");
    for features in honoured.map(|(name, _)| name).collect::<Vec<_>>().chunks(6) {
        writeln!(text, "  {}", one_line(&features.join(", ")))?;
    }
    let advice = match (grants.trim().is_empty(), trusted) {
        (true, _) => "It wants no grants.",
        (false, true) => "Grants (it is bundled, so it has these already):",
        (false, false) => {
            "Grants that it wants. Read them, then paste them under its [[node]], or save them for --grant:"
        }
    };
    writeln!(text, "\n{advice}")?;
    for line in grants.lines() {
        writeln!(text, "{}", one_line(line))?;
    }
    Ok(text)
}

fn setting_row(setting: &Setting) -> [String; 4] {
    let default = match &setting.default {
        Some(default) => format!("default {default}"),
        None => (if setting.required { "required" } else { "" }).into(),
    };
    let variables = setting.env.iter().map(|name| format!("${name}"));
    let others: Vec<_> = setting.aliases.iter().cloned().chain(variables).collect();
    let others = if others.is_empty() { String::new() } else { format!(" (also {})", others.join(", ")) };
    let kind = format!("{:?}", setting.kind).to_lowercase();
    [
        setting.name.clone(),
        kind.rsplit(':').next().unwrap_or_default().into(),
        default,
        format!("{}{others}", setting.help),
    ]
}
