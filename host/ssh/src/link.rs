//! Keeping one connection, and making it again when it has ended.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use davit_files::Stamp;
use davit_model::{Error, ErrorKind, Result};
use russh::keys::PublicKeyOrCertificate;
use russh::keys::agent::AgentIdentity;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::connection::Connection;
use crate::holdoff::Holdoff;
use crate::session::{NotStarted, Program, Session};
use crate::settings::{Keys, Route, Settings};
use crate::slots::Slots;
use crate::{channel, control};

/// Keeps a server that drops each connection at once from seeing a stream of logins.
const BETWEEN_LOGINS: Duration = Duration::from_secs(1);
const AGENT_TIME: Duration = Duration::from_secs(2);

/// A way to start sessions, with the count of those that it carries.
#[derive(Clone)]
pub(crate) struct Link {
    pub slots: Arc<Slots>,
    carrier: Carrier,
}

#[derive(Clone)]
enum Carrier {
    Own(Arc<Connection>),
    Control(Arc<Path>),
}

impl Link {
    pub async fn start(
        &self,
        program: &Program,
        permit: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<Session, NotStarted> {
        match &self.carrier {
            Carrier::Own(connection) => channel::start(connection, program, permit).await,
            Carrier::Control(socket) => control::start(socket, program, permit).await,
        }
    }

    fn is_open(&self) -> bool {
        !matches!(&self.carrier, Carrier::Own(connection) if connection.server.is_closed())
    }
}

/// What the operator changes in order to mend a refusal: the files, and the keys that the agent holds.
type KeyState = (Vec<Stamp>, Vec<PublicKeyOrCertificate>);

struct State {
    link: Option<Link>,
    holdoff: Holdoff<KeyState>,
    last_login: Option<Instant>,
}

pub(crate) struct Keeper {
    settings: Arc<Settings>,
    state: Arc<Mutex<State>>,
}

impl Keeper {
    pub fn new(settings: Settings) -> Self {
        let state = State { link: None, holdoff: Holdoff::new(), last_login: None };
        Self { settings: settings.into(), state: Arc::new(state.into()) }
    }

    pub async fn link(&self) -> Result<Link> {
        let mut state = self.state.clone().lock_owned().await;
        if let Some(link) = state.link.clone().filter(Link::is_open) {
            return Ok(link);
        }
        // In a task, so that a refusal is remembered even if the caller has stopped waiting.
        let settings = self.settings.clone();
        let connecting = tokio::spawn(async move { state.connect(&settings).await });
        connecting.await.map_err(|error| Error::new(ErrorKind::Unavailable, error.to_string()))?
    }

    /// Has the next caller make a new connection in place of this one.
    pub async fn discard(&self, link: &Link) {
        self.state.lock().await.link.take_if(|current| Arc::ptr_eq(&current.slots, &link.slots));
    }
}

impl State {
    async fn connect(&mut self, Settings { destination, route, max_sessions }: &Settings) -> Result<Link> {
        if self.link.take().is_some() {
            tracing::warn!("the connection to {destination} has ended");
        }
        let carrier = match route {
            Route::Control(socket) => Carrier::Control(socket.as_path().into()),
            Route::Direct { keys, known_hosts, jumps, filter } => {
                let key_state = key_state(keys, known_hosts).await;
                if let Some(error) = self.holdoff.holds(&key_state, Instant::now()) {
                    return Err(error);
                }
                if let Some(last) = self.last_login {
                    tokio::time::sleep_until(last + BETWEEN_LOGINS).await;
                }
                let opened = Connection::open(destination, jumps, keys, known_hosts, filter).await;
                let connection = opened.map_err(|failure| self.holdoff.fail(failure, key_state, Instant::now()))?;
                (self.holdoff, self.last_login) = (Holdoff::new(), Some(Instant::now()));
                tracing::info!("signed in to {destination}");
                Carrier::Own(connection.into())
            }
        };
        Ok(self.link.insert(Link { slots: Slots::new(max_sessions.get()), carrier }).clone())
    }
}

async fn key_state(keys: &Keys, known_hosts: &Path) -> KeyState {
    let stamps = keys.files().chain([known_hosts.into()]).map(|path| Stamp::of(&path)).collect();
    let held = match tokio::time::timeout(AGENT_TIME, keys.ask_agent()).await {
        Ok(Ok((_, held))) => held,
        _ => Vec::new(),
    };
    let public_part = |identity| match identity {
        AgentIdentity::PublicKey { key, .. } => PublicKeyOrCertificate::PublicKey { key, hash_alg: None },
        AgentIdentity::Certificate { certificate, .. } => PublicKeyOrCertificate::Certificate(certificate),
    };
    (stamps, held.into_iter().map(public_part).collect())
}
