//! A user's `exec` plug-in, which prints a token or a certificate (`client.authentication.k8s.io`).

use std::io::{ErrorKind, IsTerminal};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use davit_tls::Identity;
use futures::future::BoxFuture;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::credential::Credential;
use crate::renewal::{Issued, Issuer};
use crate::schema::{self, Exec, Nullable, Text};

/// A plug-in that nobody can answer is ended after this long, and is run again.
const UNATTENDED_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

pub(crate) struct Plugin {
    pub exec: Exec,
    pub program: PathBuf,
    /// What the plug-in is told of the cluster, if it asks.
    pub cluster: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    status: Nullable<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    token: Text,
    client_certificate_data: Text,
    client_key_data: Text,
    expiration_timestamp: Option<Timestamp>,
}

impl Issuer for Plugin {
    fn issue(&self) -> BoxFuture<'_, Result<Issued>> {
        Box::pin(async move {
            let issued = async { read_answer(&self.run().await?) };
            issued.await.with_context(|| format!("the credential plug-in {} failed", self.program.display()))
        })
    }
}

impl Plugin {
    fn is_interactive(&self) -> Result<bool> {
        let has_terminal = std::io::stdin().is_terminal();
        match self.exec.interactive_mode.as_str() {
            "Never" => Ok(false),
            "Always" if !has_terminal => bail!("its interactiveMode is Always, and Davit has no terminal"),
            _ => Ok(has_terminal),
        }
    }

    async fn run(&self) -> Result<String> {
        let interactive = self.is_interactive()?;
        let mut spec = json!({"interactive": interactive});
        if *self.exec.provide_cluster_info {
            spec["cluster"] = self.cluster.clone();
        }
        let request = json!({"kind": "ExecCredential", "apiVersion": *self.exec.api_version, "spec": spec});

        // Its standard error is Davit's, as it is kubectl's: that is where a plug-in asks a person to sign in.
        let started = Command::new(&self.program)
            .args(self.exec.args.iter().map(|argument| &argument.0))
            .envs(self.exec.env.iter().map(|variable| (&*variable.name, &*variable.value)))
            .env("KUBERNETES_EXEC_INFO", request.to_string())
            .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn();
        let mut child = started.map_err(|error| match (error.kind(), self.exec.install_hint.given()) {
            (ErrorKind::NotFound, Some(hint)) => {
                anyhow!("it is not installed. {:.500}", hint.trim().replace('\n', " "))
            }
            (ErrorKind::NotFound, None) => anyhow!("it is not installed, or not on the PATH"),
            _ => error.into(),
        })?;

        let finished = async {
            let mut output = Vec::new();
            let stdout = child.stdout.take().context("it has no output")?;
            stdout.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut output).await?;
            ensure!(output.len() as u64 <= MAX_OUTPUT_BYTES, "it printed more than 1 MiB");
            let status = child.wait().await?;
            ensure!(status.success(), "it ended with {status}");
            Ok(String::from_utf8_lossy(&output).into_owned())
        };
        if interactive {
            return finished.await;
        }
        let late = |_| anyhow!("it did not answer in {} s", UNATTENDED_TIMEOUT.as_secs());
        tokio::time::timeout(UNATTENDED_TIMEOUT, finished).await.map_err(late)?
    }
}

fn read_answer(output: &str) -> Result<Issued> {
    let answers: Vec<Answer> = schema::parse(output).context("what it printed is not an ExecCredential")?;
    let status = answers.into_iter().next().unwrap_or_default().status.0;
    let identity = match (status.client_certificate_data.given(), status.client_key_data.given()) {
        (Some(chain), Some(key)) => Some(Identity(davit_tls::certified_key(chain.as_bytes(), key.as_bytes())?)),
        (None, None) => None,
        _ => bail!("it gave only one of a certificate and its key"),
    };
    let authorization = status.token.given().map(davit_http::bearer).transpose()?;
    ensure!(identity.is_some() || authorization.is_some(), "it gave neither a token nor a certificate");
    Ok(Issued { credential: Credential::new(authorization, identity), expires: status.expiration_timestamp })
}
