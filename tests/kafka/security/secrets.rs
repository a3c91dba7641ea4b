//! A known secret in every secret setting, errors of every kind, and the secret in no output.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rig::{Group, Port, Record, Reply, Settings, Sidecar};
use serde_json::json;

use super::broker::{BROKER, PASSWORD, USER};
use super::issuer::{Issuer, token_of};

/// Part of every secret here, and of the broker's right password.
const MARK: &str = "planted";

/// A sidecar's surroundings: an app and a registry that are down.
struct Scene {
    group: Group,
    nobody: Port,
    /// Secrets that cannot hold the mark.
    unmarked: Vec<String>,
}

impl Scene {
    fn new() -> Self {
        let group = BROKER.group();
        let with_schema = Record::new("key", b"\0\0\0\0\x01value");
        group.topic.produce([with_schema]);
        let logins = [
            format!("{USER}:planted-secret"),
            "registry:planted-registry".into(),
        ];
        Self {
            group,
            nobody: Port::claim(),
            unmarked: logins.map(|login| STANDARD.encode(login)).into(),
        }
    }

    /// Adds every secret but the login, and turns all logging on.
    fn plant(&mut self, settings: Settings) -> Settings {
        let identity = BROKER.authority.issue(USER);
        let key = identity.key_pem();
        // The first line is the same for every key, up to the key itself.
        self.unmarked
            .push(key.lines().nth(1).unwrap()[48..].to_owned());
        self.unmarked.push(key.lines().nth(2).unwrap().to_owned());
        let both = BROKER.file(&(key + &identity.certificate_pem()));
        let url = format!("http://{}/path?key=planted-query", self.nobody.address());
        settings
            .set("log.level", "trace")
            .set("kafka.properties.debug", "all")
            .set("kafka.properties.ssl_key_password", "planted-key")
            .set("kafka.properties.ssl_keystore_password", "planted-store")
            .set(
                "kafka.properties.sasl_oauthbearer_config",
                "x=planted-oauth",
            )
            .set("kafka.tls.cert_file", &both)
            .set("kafka.tls.key_file", &both)
            .set("api.token_file", BROKER.file("planted-api"))
            .set("push.url", &url)
            .set("push.headers.x_api_key", "planted-header")
            .set("push.token_file", BROKER.file("planted-push"))
            .set("schema_registry.url", &url)
            .set("schema_registry.username", "registry")
            .set(
                "schema_registry.password_file",
                BROKER.file("planted-registry"),
            )
    }

    /// Runs the sidecar until it has logged `trouble`, and searches all that it has to show.
    #[track_caller]
    fn provoke(&mut self, settings: Settings, trouble: &str) {
        let mut sidecar = self.plant(settings).spawn();
        sidecar.wait_for_log(trouble);
        sidecar.wait_until_live();
        for text in outputs_of(&sidecar) {
            self.assert_clean(&text);
        }
        sidecar.stop();
        self.assert_clean(&sidecar.log());
    }

    #[track_caller]
    fn assert_clean(&self, text: &str) {
        for secret in self.unmarked.iter().map(String::as_str).chain([MARK]) {
            let leak = text.lines().find(|line| line.contains(secret));
            assert_eq!(leak, None, "a secret is shown");
        }
    }
}

fn outputs_of(sidecar: &Sidecar) -> Vec<String> {
    let status = |token| {
        let request = sidecar.http.get(sidecar.url("/v1/status"));
        Reply::to(request.bearer_auth(token)).unwrap()
    };
    let (allowed, refused) = (status("planted-api"), status("planted-guess"));
    assert_eq!((allowed.status, refused.status), (200, 401));
    let replies = [
        allowed,
        refused,
        sidecar.post("/v1/receive", json!({})),
        sidecar.admin("/metrics"),
        sidecar.admin("/readyz"),
    ];
    let commands = [&["status"][..], &["check"], &["check", "--connect"]];
    let printed = commands.map(|arguments| sidecar.cli(arguments));
    let printed = printed.map(|output| output.stdout + &output.stderr);
    replies
        .map(|reply| reply.text)
        .into_iter()
        .chain(printed)
        .collect()
}

#[test]
fn no_secret_is_shown_when_the_app_or_the_registry_is_down() {
    let mut scene = Scene::new();
    let settings = BROKER.sasl(&scene.group, "PLAIN", USER, PASSWORD);
    scene.provoke(settings.clone(), "does not take pushes");
    scene.provoke(
        settings.set("delivery.value_format", "schema"),
        "schema registry failed",
    );
}

#[test]
fn no_secret_is_shown_when_the_password_is_wrong() {
    let mut scene = Scene::new();
    let in_file = BROKER.sasl(&scene.group, "SCRAM-SHA-512", USER, "planted-wrong");
    scene.provoke(in_file, "refused the username or password");
    let inline = BROKER.sasl(&scene.group, "PLAIN", USER, "unused");
    let inline = inline
        .set("kafka.sasl.password_file", "")
        .set("kafka.sasl.password", "planted-wrong");
    scene.provoke(inline, "refused the username or password");
}

#[test]
fn no_secret_is_shown_when_a_token_is_wrong() {
    let mut scene = Scene::new();
    let settings = BROKER.oauth(&scene.group, "SASL");
    let of_a_stranger = token_of("stranger", 600);
    scene
        .unmarked
        .push(of_a_stranger.split('.').nth(1).unwrap().into());
    for (token, trouble) in [
        ("planted.planted.planted", "refused the OAuth token"),
        ("planted\u{1}", "printable ASCII"),
        (&of_a_stranger, "authorization failed"),
    ] {
        scene.provoke(
            settings
                .clone()
                .set("kafka.sasl.token_file", BROKER.file(token)),
            trouble,
        );
    }
}

#[test]
fn no_secret_is_shown_when_the_token_endpoint_fails() {
    let (mut scene, issuer) = (Scene::new(), Issuer::start("another", 600));
    let settings = issuer.client(BROKER.oauth(&scene.group, "SASL"));
    let settings = settings.set(
        "kafka.sasl.client_secret_file",
        BROKER.file("planted-secret"),
    );
    let down = format!("https://{}/token", scene.nobody.address());
    for (url, trouble) in [
        (issuer.url(), "invalid_client"),
        (down, "cannot reach kafka.sasl"),
    ] {
        let url = format!("{url}?key=planted-query");
        scene.provoke(settings.clone().set("kafka.sasl.token_url", url), trouble);
    }
}

#[test]
fn no_secret_is_shown_when_the_config_is_wrong() {
    let mut scene = Scene::new();
    let sound = scene.plant(BROKER.sasl(&scene.group, "PLAIN", USER, PASSWORD));
    let with_login = format!("http://user:planted@{}/", scene.nobody.address());
    let garbage = BROKER.file("planted-garbage").to_string();
    for (key, value) in [
        ("kafka.brokers", "user:planted@kafka.invalid:9092"),
        ("kafka.sasl.password", "planted-as-well"),
        ("kafka.sasl.password_file", "planted-in-place-of-a-path"),
        ("kafka.sasl.pasword", "planted-misspelt"),
        ("kafka.sasl.token_url", &with_login),
        ("kafka.tls.key_file", &garbage),
        ("kafka.properties.sasl_password", "planted-raw"),
        ("kafka.properties.sasl_jaas_config", "password=\"planted\";"),
        ("kafka.properties.ssl_key_pem", "planted-pem"),
        ("kafka.properties.sasl_oauthbearer_client_secret", "planted"),
        ("push.url", &with_login),
        ("push.headers.authorization", "planted\u{1}"),
        ("schema_registry.url", &with_login),
    ] {
        for arguments in [&["run"][..], &["check", "--connect"]] {
            let settings = sound.clone().set(key, value);
            let settings = settings
                .set("api.listen", "127.0.0.1:0")
                .set("admin.listen", "127.0.0.1:0");
            let output = settings.cli(arguments);
            assert_ne!(output.code, Some(0), "{key}");
            scene.assert_clean(&(output.stdout + &output.stderr));
        }
    }
}
