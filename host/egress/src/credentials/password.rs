//! The kinds `bearer-file`, `header-file` and `basic`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, bail};
use async_trait::async_trait;
use davit_model::Result;
use http::{HeaderName, HeaderValue};

use super::certificate::TlsFiles;
use super::credential::{Credential, SignIn, denied, unusable};
use super::files::read_text;
use super::parameters::Parameters;
use crate::headers;

pub(super) enum Secret {
    Given(String),
    /// Read at each use.
    InFile(PathBuf),
}

impl Secret {
    pub fn take(parameters: &mut Parameters, name: &'static str, file: &'static str) -> anyhow::Result<Option<Self>> {
        match (parameters.take(name), parameters.take(file)) {
            (Some(_), Some(_)) => bail!("it has both `{name}` and `{file}`; keep one"),
            (given, path) => Ok(given.map(Self::Given).or(path.map(|path| Self::InFile(path.into())))),
        }
    }

    pub fn read(&self) -> Result<String> {
        match self {
            Self::Given(secret) => Ok(secret.clone()),
            Self::InFile(path) => match read_text(path).map_err(unusable)?.trim() {
                "" => Err(denied(format!("the credential file {} is empty", path.display()))),
                secret => Ok(secret.to_owned()),
            },
        }
    }
}

struct Bearer {
    token: Secret,
    /// Some servers want a client certificate as well as a token.
    files: TlsFiles,
}

pub(super) fn bearer_file(mut parameters: Parameters) -> anyhow::Result<Arc<dyn Credential>> {
    let token = Secret::InFile(parameters.require("path")?.into());
    let files = TlsFiles::take(&mut parameters)?;
    parameters.finish()?;
    Ok(Arc::new(Bearer { token, files }))
}

#[async_trait]
impl Credential for Bearer {
    async fn sign_in(&self) -> Result<SignIn> {
        let token = davit_http::bearer(&self.token.read()?).map_err(unusable)?;
        Ok(self.files.sign_in().await?.with_authorization(token))
    }
}

struct Header {
    name: HeaderName,
    value: Secret,
    files: TlsFiles,
}

pub(super) fn header_file(mut parameters: Parameters) -> anyhow::Result<Arc<dyn Credential>> {
    let name = parameters.require("header")?;
    // The rules for a guest's headers leave out those that steer the connection.
    let allowed = headers::checked(&vec![(name.clone(), String::new())], false).unwrap_or_default();
    let name =
        allowed.keys().next().cloned().with_context(|| format!("the header {name:?} cannot hold a credential"))?;
    let value = Secret::InFile(parameters.require("path")?.into());
    let files = TlsFiles::take(&mut parameters)?;
    parameters.finish()?;
    Ok(Arc::new(Header { name, value, files }))
}

#[async_trait]
impl Credential for Header {
    async fn sign_in(&self) -> Result<SignIn> {
        let unfit = |_| denied(format!("the file for the header {} must hold one line of text", self.name));
        let mut value = HeaderValue::try_from(self.value.read()?).map_err(unfit)?;
        value.set_sensitive(true);
        let mut sign_in = self.files.sign_in().await?;
        sign_in.headers.insert(&self.name, value);
        Ok(sign_in)
    }
}

struct Basic {
    username: String,
    password: Secret,
}

pub(super) fn basic(mut parameters: Parameters) -> anyhow::Result<Arc<dyn Credential>> {
    let username = parameters.require("username")?;
    let password = Secret::take(&mut parameters, "password", "password-file")?;
    parameters.finish()?;
    Ok(Arc::new(Basic { username, password: password.context("it needs `password` or `password-file`")? }))
}

#[async_trait]
impl Credential for Basic {
    async fn sign_in(&self) -> Result<SignIn> {
        Ok(SignIn::default().with_authorization(davit_http::basic(&self.username, &self.password.read()?)))
    }
}
