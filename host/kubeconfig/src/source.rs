//! Finding kubeconfig files, merging them, and picking one context's entries.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use davit_files::Sources;

use crate::schema::{self, Cluster, Document, Nullable, User};

/// The largest kubeconfig, certificate or token file.
pub(crate) const MAX_MIB: u64 = 16;
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Source {
    /// The files in `$KUBECONFIG`, or else `~/.kube/config`. If they hold no context to use, the ServiceAccount.
    Ambient,
    File(PathBuf),
    /// That of the pod in which this process runs.
    ServiceAccount,
}

/// An entry, with the file that holds it. Its relative paths start at that file's folder.
#[derive(Default)]
pub(crate) struct Located<T> {
    pub entry: T,
    pub file: PathBuf,
}

impl<T> Located<T> {
    pub fn path(&self, written: &str) -> PathBuf {
        self.file.parent().unwrap_or(Path::new("")).join(written)
    }
}

/// What one context names.
pub(crate) struct Selection {
    /// Empty for the ServiceAccount.
    pub context: String,
    pub namespace: String,
    pub cluster: Located<Cluster>,
    pub user: Located<User>,
}

impl Source {
    /// `context` takes the place of the files' `current-context`.
    pub(crate) fn select(&self, context: Option<&str>, sources: &mut Sources) -> Result<Selection> {
        let paths = match self {
            Self::ServiceAccount => return service_account(sources),
            Self::File(path) => return select(&read(std::slice::from_ref(path), sources)?, path, context),
            Self::Ambient => ambient_paths(),
        };
        let listed = std::env::join_paths(&paths).unwrap_or_default();
        // A file that is missing is skipped, and is watched in case it appears.
        let present: Vec<_> =
            paths.into_iter().filter(|path| !matches!(sources.add(path).try_exists(), Ok(false))).collect();
        let documents = read(&present, sources)?;
        let has_context = context.is_some() || current_context(&documents).is_some();
        if !has_context && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty()) {
            return service_account(sources);
        }
        if present.is_empty() {
            bail!(
                "there is no cluster to join; give --kubeconfig or set KUBECONFIG ({} does not exist)",
                listed.display()
            );
        }
        select(&documents, Path::new(&listed), context)
    }
}

fn ambient_paths() -> Vec<PathBuf> {
    match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect(),
        None => vec![davit_files::expand_home("~/.kube/config").into()],
    }
}

fn read(paths: &[PathBuf], sources: &mut Sources) -> Result<Vec<Located<Document>>> {
    let mut documents = Vec::new();
    for path in paths {
        let text = davit_files::read_text(sources.add(path), MAX_MIB).context("cannot use the kubeconfig")?;
        let parsed = schema::parse(&text).with_context(|| format!("{} is not a valid kubeconfig", path.display()))?;
        let file = std::path::absolute(path)?;
        documents.extend(parsed.into_iter().map(|entry| Located { entry, file: file.clone() }));
    }
    Ok(documents)
}

fn current_context(documents: &[Located<Document>]) -> Option<&str> {
    documents.iter().find_map(|document| document.entry.current_context.given())
}

/// The first file to have an entry gives all of it.
fn first<T: Clone>(documents: &[Located<Document>], find: impl Fn(&Document) -> Option<&T>) -> Option<Located<T>> {
    documents
        .iter()
        .find_map(|document| Some(Located { entry: find(&document.entry)?.clone(), file: document.file.clone() }))
}

/// `files` names the documents in errors.
fn select(documents: &[Located<Document>], files: &Path, context: Option<&str>) -> Result<Selection> {
    let unusable = |why: String| format!("cannot use the kubeconfig {}: {why}", files.display());
    let name = context
        .or(current_context(documents))
        .with_context(|| unusable("it has no current-context; run `kubectl config use-context`".into()))?;
    let Located { entry: context, file } = first(documents, |document| {
        document.contexts.iter().find(|named| *named.name == name).map(|named| &*named.context)
    })
    .with_context(|| unusable(format!("it has no context {name:.100}; see `kubectl config get-contexts`")))?;

    let cluster = first(documents, |document| {
        document.clusters.iter().find(|named| *named.name == *context.cluster).map(|named| &*named.cluster)
    });
    let user = first(documents, |document| {
        document.users.iter().find(|named| *named.name == *context.user).map(|named| &*named.user)
    });
    Ok(Selection {
        context: name.to_owned(),
        namespace: context.namespace.given().unwrap_or("default").to_owned(),
        cluster: cluster.with_context(|| unusable(format!("it has no cluster {:.100}", *context.cluster)))?,
        // With no user, kubectl connects anonymously, as it must to `kubectl proxy`.
        user: user.unwrap_or(Located { entry: User::default(), file }),
    })
}

fn service_account(sources: &mut Sources) -> Result<Selection> {
    let variable = |name| std::env::var(name).with_context(|| format!("this is not a pod: {name} is not set"));
    let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
    let server = if host.contains(':') { format!("https://[{host}]:{port}") } else { format!("https://{host}:{port}") };

    let folder = Path::new(SERVICE_ACCOUNT);
    let namespace = davit_files::read_text(sources.add(&folder.join("namespace")), MAX_MIB);
    let cluster =
        Cluster { server: Nullable(server), certificate_authority: Nullable("ca.crt".into()), ..Cluster::default() };
    let user = User { token_file: Nullable("token".into()), ..User::default() };
    Ok(Selection {
        context: String::new(),
        namespace: namespace.map_or_else(|_| "default".into(), |name| name.trim().to_owned()),
        cluster: Located { entry: cluster, file: folder.join("ca.crt") },
        user: Located { entry: user, file: folder.join("token") },
    })
}
