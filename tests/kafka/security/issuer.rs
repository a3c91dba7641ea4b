//! An OAuth token endpoint over HTTPS, and the unsigned tokens that the broker takes.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::UNIX_EPOCH;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use openssl::ssl::{SslAcceptor, SslMethod};
use rig::Settings;
use serde_json::json;

use super::broker::{BROKER, USER};

const GRANT: &str = "grant_type=client_credentials&scope=kafka+read";

pub fn token(life_seconds: i64) -> String {
    token_of(USER, life_seconds)
}

pub fn token_of(user: &str, life_seconds: i64) -> String {
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    let claims = json!({"sub": user, "iat": now - 3600, "exp": now + life_seconds});
    let parts = [json!({"alg": "none"}), claims];
    let [header, claims] = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    format!("{header}.{claims}.")
}

pub struct Issuer {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

struct State {
    id: String,
    secret: String,
    life_seconds: i64,
    issued: Vec<String>,
}

impl Issuer {
    pub fn start(secret: &str, life_seconds: i64) -> Self {
        let identity = BROKER.authority.issue("127.0.0.1");
        let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
        tls.set_certificate(&identity.certificate).unwrap();
        tls.set_private_key(&identity.key).unwrap();
        let (tls, listener) = (tls.build(), TcpListener::bind("127.0.0.1:0").unwrap());
        let state = Arc::new(Mutex::new(State {
            id: USER.into(),
            secret: secret.into(),
            life_seconds,
            issued: Vec::new(),
        }));
        let issuer = Self {
            address: listener.local_addr().unwrap(),
            state: state.clone(),
        };
        thread::spawn(move || {
            let connections = listener.incoming().flatten();
            for stream in connections.filter_map(|stream| tls.accept(stream).ok()) {
                let _ = answer(BufReader::new(stream), &state);
            }
        });
        issuer
    }

    pub fn url(&self) -> String {
        format!("https://{}/token", self.address)
    }

    /// Adds all that a client of this endpoint needs but its secret.
    pub fn client(&self, settings: Settings) -> Settings {
        let authority = BROKER.file(&BROKER.authority.certificate_pem());
        settings
            .set("kafka.sasl.token_url", self.url())
            .set("kafka.sasl.token_ca_file", authority)
            .set("kafka.sasl.client_id", USER)
            .set("kafka.sasl.scope", "kafka read")
    }

    /// The user and password of the Basic header that it takes, exactly as they are sent.
    pub fn set_login(&self, id: &str, secret: &str) {
        self.state.lock().unwrap().id = id.into();
        self.set_secret(secret);
    }

    pub fn set_secret(&self, secret: &str) {
        self.state.lock().unwrap().secret = secret.into();
    }

    pub fn issued(&self) -> Vec<String> {
        self.state.lock().unwrap().issued.clone()
    }
}

fn answer(mut stream: BufReader<impl Read + Write>, state: &Mutex<State>) -> io::Result<()> {
    let lines = (&mut stream).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name));
    let mut form = vec![0; header("content-length: ").map_or(0, |n| n.parse().unwrap())];
    stream.read_exact(&mut form)?;
    let login = STANDARD.decode(header("authorization: Basic ").unwrap_or_default());
    let login = String::from_utf8(login.unwrap()).unwrap();

    let mut state = state.lock().unwrap();
    let (status, body) =
        if login == format!("{}:{}", state.id, state.secret) && form == GRANT.as_bytes() {
            let token = token(state.life_seconds);
            state.issued.push(token.clone());
            (
                200,
                json!({"access_token": token, "expires_in": state.life_seconds}),
            )
        } else {
            // As careless as an endpoint can be.
            (
                401,
                json!({"error": "invalid_client", "error_description": login}),
            )
        };
    let (body, stream) = (body.to_string(), stream.get_mut());
    write!(
        stream,
        "HTTP/1.1 {status} \r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}
