//! The secured broker, and the settings and files of its clients.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::thread;

use rig::{Cluster, Group, Scratch, Settings, Topic, unique};

use super::authority::Identity;

/// May do anything.
pub const USER: &str = "app";
/// May do to a topic or group only what its name begins with: `Read-`, `Write-` or `Describe-`.
pub const LIMITED_USER: &str = "limited";
/// Of both users.
pub const PASSWORD: &str = "planted-password";
/// How often the `RENEWING` listener makes a connection log in again.
pub const SESSION_SECONDS: u64 = 3;

const MECHANISMS: [(&str, &str); 4] = [
    ("plain", "plain.Plain"),
    ("scram-sha-256", "scram.Scram"),
    ("scram-sha-512", "scram.Scram"),
    // Takes unsigned JWTs, and checks their expiry.
    ("oauthbearer", "oauthbearer.OAuthBearer"),
];

pub struct Secured {
    pub cluster: Cluster,
    pub authority: Identity,
    files: Scratch,
}

pub static BROKER: LazyLock<Secured> = LazyLock::new(Secured::start);

impl Secured {
    fn start() -> Self {
        let (authority, files) = (Identity::authority(), Scratch::create());
        let key_store = |host| {
            let identity = authority.issue(host);
            let pem = identity.key_pem() + &identity.certificate_pem();
            files.write(host, pem).display().to_string()
        };
        let trust_store = files.write("ca.pem", authority.certificate_pem());
        let mut builder = Cluster::builder()
            .listener("TLS", "SSL")
            .listener("MUTUAL", "SSL")
            .listener("MISNAMED", "SSL")
            .listener("SASL", "SASL_SSL")
            .listener("RENEWING", "SASL_SSL")
            .listener("UNENCRYPTED", "SASL_PLAINTEXT")
            .property("ssl.keystore.type", "PEM")
            .property("ssl.keystore.location", key_store("127.0.0.1"))
            .property("ssl.truststore.type", "PEM")
            .property("ssl.truststore.location", trust_store.display())
            .property("ssl.principal.mapping.rules", "RULE:^CN=(.*)$/$1/")
            .property("listener.name.mutual.ssl.client.auth", "required")
            .property(
                "listener.name.misnamed.ssl.keystore.location",
                key_store("localhost"),
            )
            .property(
                "sasl.enabled.mechanisms",
                "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            )
            .property("listener.name.unencrypted.sasl.enabled.mechanisms", "PLAIN")
            .property(
                "authorizer.class.name",
                "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            )
            .property("super.users", format!("User:ANONYMOUS;User:{USER}"));
        for (mechanism, module) in MECHANISMS {
            let login = format!(
                "org.apache.kafka.common.security.{module}LoginModule required \
                 unsecuredLoginStringClaim_sub=\"broker\" \
                 user_{USER}=\"{PASSWORD}\" user_{LIMITED_USER}=\"{PASSWORD}\";"
            );
            for listener in ["sasl", "renewing", "unencrypted"] {
                let key = format!("listener.name.{listener}.{mechanism}.sasl.jaas.config");
                builder = builder.property(&key, &login);
            }
            let key = format!("listener.name.renewing.{mechanism}.connections.max.reauth.ms");
            builder = builder.property(&key, SESSION_SECONDS * 1000);
        }
        for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512"] {
            let credential = format!("{mechanism}=[name={USER},password={PASSWORD}]");
            builder = builder.format_args(&["--add-scram", &credential]);
        }
        let broker = Self {
            cluster: builder.start(),
            authority,
            files,
        };
        thread::scope(|scope| {
            for operation in ["Read", "Write", "Describe"] {
                let broker = &broker;
                scope.spawn(move || broker.grant_by_prefix(operation));
            }
        });
        broker
    }

    fn grant_by_prefix(&self, operation: &str) {
        let mut rule = format!(
            "--allow-principal User:{LIMITED_USER} --operation {operation} \
             --resource-pattern-type prefixed --topic {operation}-"
        );
        if operation != "Write" {
            rule += &format!(" --group {operation}-");
        }
        self.add_acl(&rule);
    }

    pub fn add_acl(&self, rule: &str) {
        let arguments: Vec<&str> = ["--add"].into_iter().chain(rule.split(' ')).collect();
        self.cluster.tool("AclCommand", &arguments);
    }

    /// Replaces a user's SCRAM-SHA-512 password, or makes the user.
    pub fn set_password(&self, user: &str, password: &str) {
        let credential = format!("SCRAM-SHA-512=[password={password}]");
        let arguments = ["--alter", "--user", user, "--add-config", &credential];
        self.cluster.tool("ConfigCommand", &arguments);
    }

    pub fn topic(&self, prefix: &str, partitions: i32) -> Topic {
        let topic = self.cluster.topic_named(&unique(prefix));
        topic.create(partitions, &[]);
        topic
    }

    /// A new group on a new topic, both open to [`LIMITED_USER`].
    pub fn group(&self) -> Group {
        Group::new(self.topic("Read", 2), &unique("Read"))
    }

    /// A new file, as a secret's volume would mount it.
    pub fn file(&self, contents: &str) -> Mounted {
        Mounted(self.files.write(&unique("file"), contents))
    }

    pub fn plaintext(&self, group: &Group, listener: &str) -> Settings {
        let address = self.cluster.listener(listener);
        group.sidecar().set("kafka.brokers", address)
    }

    pub fn tls(&self, group: &Group, listener: &str) -> Settings {
        let authority = self.file(&self.authority.certificate_pem());
        let settings = self.plaintext(group, listener);
        settings.set("kafka.tls.ca_file", authority)
    }

    pub fn mutual_tls(&self, group: &Group, identity: &Identity) -> Settings {
        self.tls(group, "MUTUAL")
            .set(
                "kafka.tls.cert_file",
                self.file(&identity.certificate_pem()),
            )
            .set("kafka.tls.key_file", self.file(&identity.key_pem()))
    }

    pub fn sasl(&self, group: &Group, mechanism: &str, user: &str, password: &str) -> Settings {
        self.tls(group, "SASL")
            .set("kafka.sasl.mechanism", mechanism)
            .set("kafka.sasl.username", user)
            .set("kafka.sasl.password_file", self.file(password))
    }

    pub fn oauth(&self, group: &Group, listener: &str) -> Settings {
        let settings = self.tls(group, listener);
        settings.set("kafka.sasl.mechanism", "OAUTHBEARER")
    }
}

/// Displays as its path.
pub struct Mounted(PathBuf);

impl Mounted {
    pub fn replace(&self, contents: &str) {
        std::fs::write(&self.0, contents).unwrap();
    }
}

impl std::fmt::Display for Mounted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.display().fmt(f)
    }
}
