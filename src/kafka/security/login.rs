//! The SASL password or token in force, and the running clients that get each new one.

use std::sync::{Arc, Mutex, Weak};

use anyhow::Context as _;
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::producer::{Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};
use secrecy::{ExposeSecret, SecretString};

use super::keep_looking;
use super::oauth::{Renewal, Token};
use crate::config::{Config, Sasl};
use crate::kafka::ffi;
use crate::plumbing::lock;
use crate::plumbing::secret::SecretFile;

pub enum Login {
    Password(SecretString),
    Token(Token),
    /// Why there is no token. A client that has one keeps it.
    NoToken(String),
}

/// A client, which uses a login for each connection and re-authentication from then on.
pub trait SignIn: Send + Sync {
    fn sign_in(&self, sasl: &Sasl, login: &Login);
}

impl<C: ClientContext> SignIn for Client<C> {
    fn sign_in(&self, sasl: &Sasl, login: &Login) {
        login.give_to(self, sasl);
    }
}

impl<C: ConsumerContext> SignIn for BaseConsumer<C> {
    fn sign_in(&self, sasl: &Sasl, login: &Login) {
        login.give_to(self.client(), sasl);
    }
}

impl<C: ProducerContext + 'static> SignIn for ThreadedProducer<C> {
    fn sign_in(&self, sasl: &Sasl, login: &Login) {
        login.give_to(self.client(), sasl);
    }
}

impl Login {
    fn give_to<C: ClientContext>(&self, client: &Client<C>, sasl: &Sasl) {
        match self {
            Self::Password(password) => {
                let username = sasl.username.as_deref().unwrap_or_default();
                // It refuses only a NUL, which `secret::read` has refused before.
                let _ = client.sasl_set_credentials(username, password.expose_secret());
            }
            // Not through the refresh hook, which would hold up the member's loop for a slow
            // endpoint, carries no extensions, and never hears of a file that has changed.
            Self::Token(token) => ffi::oauth::set_token(
                client,
                token.value.expose_secret(),
                token.expires_at,
                &sasl.extensions,
            ),
            Self::NoToken(cause) => ffi::oauth::set_failure(client, cause),
        }
    }
}

pub struct Logins {
    config: Arc<Config>,
    mechanism: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    in_force: Option<Login>,
    clients: Vec<Weak<dyn SignIn>>,
}

impl Logins {
    /// `None` without SASL. It does not wait for the first token: clients connect when it comes.
    pub fn start(config: &Arc<Config>) -> anyhow::Result<Option<Arc<Self>>> {
        let sasl = &config.kafka.sasl;
        let Some(mechanism) = sasl.mechanism.clone() else {
            return Ok(None);
        };
        let logins = Arc::new(Self {
            config: config.clone(),
            mechanism,
            state: Mutex::default(),
        });
        if let Some(password) = &sasl.password {
            logins.put_in_force(Login::Password(password.clone()));
        } else if let Some(file) = SecretFile::open_if_set(&sasl.password_file)
            .context("cannot read kafka.sasl.password_file")?
        {
            let mut last = file.current();
            logins.put_in_force(Login::Password(last.clone()));
            keep_looking("password", &logins, move |logins| {
                let password = file.current();
                if password.expose_secret() != last.expose_secret() {
                    last = password;
                    logins.put_in_force(Login::Password(last.clone()));
                    tracing::info!("the password has changed; using the new one");
                }
            })?;
        } else {
            let mut renewal = Renewal::new(sasl)?;
            keep_looking("token", &logins, move |logins| {
                match renewal.look(&logins.config.kafka.sasl) {
                    Some(Ok(token)) => logins.put_in_force(Login::Token(token)),
                    Some(Err(cause)) => logins.put_in_force(Login::NoToken(cause)),
                    None => {}
                }
            })?;
        }
        Ok(Some(logins))
    }

    pub fn apply(&self, settings: &mut ClientConfig) {
        settings.set("sasl.mechanism", &self.mechanism);
        if let Some(username) = &self.config.kafka.sasl.username
            && let Some(Login::Password(password)) = &lock(&self.state).in_force
        {
            settings
                .set("sasl.username", username)
                .set("sasl.password", password.expose_secret());
        }
    }

    pub fn enrol(&self, client: &Arc<impl SignIn + 'static>) {
        let mut state = lock(&self.state);
        if let Some(login) = &state.in_force {
            client.sign_in(&self.config.kafka.sasl, login);
        }
        state.clients.retain(|client| client.strong_count() > 0);
        state.clients.push(Arc::downgrade(client) as Weak<_>);
    }

    fn put_in_force(&self, login: Login) {
        let mut state = lock(&self.state);
        let clients: Vec<_> = state.clients.iter().filter_map(Weak::upgrade).collect();
        for client in &clients {
            client.sign_in(&self.config.kafka.sasl, &login);
        }
        // A failed renewal leaves a token that is still good for clients yet to be built.
        match (&login, &state.in_force) {
            (Login::NoToken(_), Some(Login::Token(token))) if !token.has_expired() => {}
            _ => state.in_force = Some(login),
        }
        // Before the clients: letting go of the last reference to one closes it, which is slow.
        drop(state);
    }
}
