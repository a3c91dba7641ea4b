//! OAUTHBEARER tokens, from a file or by the client credentials grant. No error here repeats a
//! token, a secret, the endpoint's URL or its reply.

use std::io::Read;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use reqwest::StatusCode;
use reqwest::blocking::ClientBuilder;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::config::Sasl;
use crate::plumbing::secret::SecretFile;
use crate::plumbing::{Backoff, http};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
const REPLY_BYTES_MAX: u64 = 256 << 10;
const RETRIES: Backoff = Backoff::millis(1_000, 16_000);
/// For a token that does not say when it expires.
const ASSUMED_LIFE: Duration = Duration::from_secs(300);
const LIFE_MAX: Duration = Duration::from_secs(24 * 3600);
/// RFC 6749's refusals. Any other text from the endpoint might echo the secret.
const REFUSALS: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

pub struct Token {
    pub value: SecretString,
    pub expires_at: SystemTime,
}

impl Token {
    /// It expires at the earlier of a JWT's `exp` and the `life` that its issuer gave it.
    fn new(value: &str, life: Option<Duration>) -> anyhow::Result<Self> {
        // librdkafka would quote such a token in its error.
        ensure!(
            !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_graphic()),
            "the token is not one word of printable ASCII"
        );
        let now = SystemTime::now();
        let claimed = expiry_of(value).map(|at| at.duration_since(now).unwrap_or_default());
        let life = claimed.into_iter().chain(life).min();
        let life = life.unwrap_or(ASSUMED_LIFE).min(LIFE_MAX);
        ensure!(
            !life.is_zero(),
            "the token has expired; check what renews it, and this machine's clock"
        );
        Ok(Self {
            value: value.into(),
            expires_at: now + life,
        })
    }

    pub fn has_expired(&self) -> bool {
        self.life_left().is_zero()
    }

    fn life_left(&self) -> Duration {
        let left = self.expires_at.duration_since(SystemTime::now());
        left.unwrap_or_default()
    }
}

/// Decides when a token is due.
pub struct Renewal {
    /// The token's, or the client secret's.
    file: SecretFile,
    /// What it held at the last try, and when the next is due.
    last_try: Option<(SecretString, Instant)>,
    failures: u32,
    /// RFC 6749 wants the client's id and secret form-encoded, and some endpoints do not decode them.
    is_sent_raw: bool,
}

impl Renewal {
    pub fn new(sasl: &Sasl) -> anyhow::Result<Self> {
        let file = sasl.token_file.clone().or(sasl.client_secret_file.clone());
        let file = SecretFile::open_if_set(&file).ok().flatten();
        Ok(Self {
            file: file.context("cannot read kafka.sasl.token_file or client_secret_file")?,
            last_try: None,
            failures: 0,
            is_sent_raw: false,
        })
    }

    /// A token, or why there is none, if the last is half spent or the file has changed.
    pub fn look(&mut self, sasl: &Sasl) -> Option<Result<Token, String>> {
        let secret = self.file.current();
        let text = secret.expose_secret();
        let is_fresh =
            |(last, due): &(SecretString, _)| last.expose_secret() == text && Instant::now() < *due;
        if self.last_try.as_ref().is_some_and(is_fresh) {
            return None;
        }
        let token = match &sasl.token_url {
            Some(url) => self.request(sasl, url, text),
            None => Token::new(text.trim(), None).context("kafka.sasl.token_file"),
        };
        self.failures = if token.is_ok() { 0 } else { self.failures + 1 };
        let delay = (token.as_ref()).map_or(RETRIES.after(self.failures), |it| it.life_left() / 2);
        self.last_try = Some((secret, Instant::now() + delay));
        Some(token.map_err(|error| format!("{error:#}")))
    }

    fn request(&mut self, sasl: &Sasl, url: &str, client_secret: &str) -> anyhow::Result<Token> {
        let raw = [sasl.client_id.as_deref().unwrap_or_default(), client_secret].map(String::from);
        let encoded = raw
            .each_ref()
            .map(|it| form_urlencoded::byte_serialize(it.as_bytes()).collect());
        let ask = |is_raw| post(sasl, url, if is_raw { &raw } else { &encoded });
        let (status, body) = ask(self.is_sent_raw)?;
        if matches!(status.as_u16(), 400 | 401 | 403) && raw != encoded {
            let (status, body) = ask(!self.is_sent_raw)?;
            self.is_sent_raw ^= status.is_success();
            return token_in(status, &body);
        }
        token_in(status, &body)
    }
}

fn post(
    sasl: &Sasl,
    url: &str,
    [id, secret]: &[String; 2],
) -> anyhow::Result<(StatusCode, Vec<u8>)> {
    let mut form = vec![("grant_type", "client_credentials")];
    form.extend(sasl.scope.as_deref().map(|scope| ("scope", scope)));
    let client = http::client(
        "kafka.sasl.token_ca_file",
        sasl.token_ca_file.as_deref(),
        REQUEST_TIMEOUT,
    )?;
    let client = ClientBuilder::from(client)
        .timeout(REQUEST_TIMEOUT)
        .build()?;
    let request = client.post(url).basic_auth(id, Some(secret));
    let reply = request.form(&form).send().map_err(|error| {
        let error = anyhow!(error.without_url());
        anyhow!("cannot reach kafka.sasl.token_url: {}", error.root_cause())
    })?;
    let (status, mut body) = (reply.status(), Vec::new());
    let read = reply.take(REPLY_BYTES_MAX).read_to_end(&mut body);
    read.map_err(|_| anyhow!("the token endpoint's reply broke off"))?;
    Ok((status, body))
}

fn token_in(status: StatusCode, body: &[u8]) -> anyhow::Result<Token> {
    let reply: Value = serde_json::from_slice(body).unwrap_or_default();
    if let Some(token) = reply["access_token"].as_str() {
        return Token::new(token, seconds(&reply["expires_in"]));
    }
    let refusal = REFUSALS.iter().find(|&&known| reply["error"] == known);
    let refusal = refusal.map(|code| format!(" ({code})")).unwrap_or_default();
    let remedy = match status.as_u16() {
        400 | 401 | 403 => "; check kafka.sasl.client_id, client_secret_file and scope",
        200..=405 => ", with no token; check kafka.sasl.token_url",
        _ => "",
    };
    bail!("the token endpoint answered {status}{refusal}{remedy}")
}

/// A JWT's `exp`. Verifying the token is the broker's job.
fn expiry_of(token: &str) -> Option<SystemTime> {
    let claims = token.split('.').nth(1)?.trim_end_matches('=');
    let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
    UNIX_EPOCH.checked_add(seconds(&claims["exp"])?)
}

/// Some issuers send the number as a string.
fn seconds(value: &Value) -> Option<Duration> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    Duration::try_from_secs_f64(number).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn jwt_expiring_in(seconds: i64) -> String {
        let now = UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
        let claims = json!({"exp": now + seconds}).to_string();
        format!("e30.{}.", URL_SAFE_NO_PAD.encode(claims))
    }

    fn minutes_of(reply: Value) -> u64 {
        let token = token_in(StatusCode::OK, reply.to_string().as_bytes());
        (token.unwrap().life_left().as_secs() + 30) / 60
    }

    fn refusal_of(status: StatusCode, reply: Value) -> String {
        let token = token_in(status, reply.to_string().as_bytes());
        token.err().expect("no token").to_string()
    }

    #[test]
    fn a_token_lives_as_long_as_the_shortest_word_on_it() {
        let jwt = jwt_expiring_in(600);
        for (token, expires_in, minutes) in [
            (&*jwt, json!(null), 10),
            (&jwt, json!(3600), 10),
            (&jwt, json!("120"), 2),
            ("opaque", json!(null), 5),
            ("opaque", json!(-1), 5),
            ("opaque", json!(1e18), 24 * 60),
        ] {
            let reply = json!({"access_token": token, "expires_in": expires_in});
            assert_eq!(minutes_of(reply), minutes, "{expires_in}");
        }
    }

    #[test]
    fn an_expired_token_is_refused() {
        let reply = json!({"access_token": jwt_expiring_in(-5)});
        assert!(refusal_of(StatusCode::OK, reply).contains("has expired"));
    }

    #[test]
    fn a_refusal_repeats_only_the_standard_codes() {
        let refusal = |reply| refusal_of(StatusCode::UNAUTHORIZED, reply);
        assert!(refusal(json!({"error": "invalid_client"})).contains("invalid_client"));
        assert!(!refusal(json!({"error": "hunter2"})).contains("hunter2"));
        assert!(!refusal(json!({"access_token": "hunter2\u{1}"})).contains("hunter2"));
    }
}
