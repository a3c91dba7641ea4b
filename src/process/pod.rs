//! Whether this pod's name will come back, which decides between staying and leaving on stop.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use reqwest::StatusCode;
use secrecy::ExposeSecret;
use serde_json::Value;

use crate::config::{Member, OnStop};
use crate::plumbing::{http, secret};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// What Kubernetes draws the random parts of names from.
const GENERATED: &str = "bcdfghjklmnpqrstvwxz2456789";

pub async fn should_leave(member: &Member) -> bool {
    let (leave, why) = match (member.on_stop, kind_of(&member.pod)) {
        (OnStop::Stay, _) => (false, "member.on_stop says so".into()),
        (OnStop::Leave, _) => (true, "member.on_stop says so".into()),
        _ if !member.instance_id.contains(&member.pod) => {
            (false, "the instance id is not the pod's".into())
        }
        (_, Kind::Generated) => (
            true,
            "the pod's name is generated, so it will not come back".into(),
        ),
        (_, Kind::Other) => (false, "the pod's name may come back".into()),
        (_, Kind::Ordinal { set, ordinal }) => match get_stateful_set(set).await {
            Ok(Some(set)) if keeps(&set, ordinal) => {
                (false, "its StatefulSet still has this ordinal".into())
            }
            Ok(_) => (
                true,
                "its StatefulSet is deleted or scaled below this ordinal".into(),
            ),
            Err(error) => (
                false,
                format!("cannot tell whether its ordinal is scaled away: {error:#}"),
            ),
        },
    };
    tracing::info!(
        why,
        "{}",
        if leave {
            "leaving the group"
        } else {
            "staying in the group"
        }
    );
    leave
}

#[derive(Debug, PartialEq)]
enum Kind<'a> {
    /// A StatefulSet's.
    Ordinal {
        set: &'a str,
        ordinal: u64,
    },
    /// A Deployment's, Job's or DaemonSet's.
    Generated,
    Other,
}

fn kind_of(pod: &str) -> Kind<'_> {
    let Some((set, suffix)) = pod.rsplit_once('-') else {
        return Kind::Other;
    };
    let is_generated = |text: &str| text.chars().all(|c| GENERATED.contains(c));
    // A name of the greatest length is cut short to fit its five random characters.
    let is_cut = pod.len() == 63 && suffix.len() > 5 && pod.get(58..).is_some_and(is_generated);
    let follows_hash = set
        .rsplit_once('-')
        .is_some_and(|(_, hash)| hash.len() >= 6 && is_generated(hash));
    match suffix.parse() {
        Ok(_) if suffix.len() == 5 && follows_hash && is_generated(suffix) => Kind::Generated,
        Ok(ordinal) if !is_cut => Kind::Ordinal { set, ordinal },
        _ if is_cut || (suffix.len() == 5 && is_generated(suffix)) => Kind::Generated,
        _ => Kind::Other,
    }
}

fn keeps(stateful_set: &Value, ordinal: u64) -> bool {
    let spec = &stateful_set["spec"];
    let start = spec["ordinals"]["start"].as_u64().unwrap_or(0);
    let replicas = spec["replicas"].as_u64().unwrap_or(1);
    stateful_set["metadata"]["deletionTimestamp"].is_null()
        && (start..start + replicas).contains(&ordinal)
}

/// `None` if it has been deleted.
async fn get_stateful_set(name: &str) -> anyhow::Result<Option<Value>> {
    let variable = |name| std::env::var(name).context("not running in Kubernetes");
    let (host, port) = (
        variable("KUBERNETES_SERVICE_HOST")?,
        variable("KUBERNETES_SERVICE_PORT")?,
    );
    let host = if host.contains(':') {
        format!("[{host}]")
    } else {
        host
    };
    let read = |file| {
        secret::read(&Path::new(SERVICE_ACCOUNT).join(file))
            .context("no service account is mounted")
    };
    let (namespace, token) = (read("namespace")?, read("token")?);
    let ca = Path::new(SERVICE_ACCOUNT).join("ca.crt");
    let client = http::client("the service account's ca.crt", Some(&ca), LOOKUP_TIMEOUT)?;
    let client = client.no_proxy().build()?;
    let namespace = namespace.expose_secret();
    let url =
        format!("https://{host}:{port}/apis/apps/v1/namespaces/{namespace}/statefulsets/{name}");
    let reply = client
        .get(url)
        .bearer_auth(token.expose_secret())
        .send()
        .await?;
    match reply.status() {
        StatusCode::OK => Ok(Some(reply.json().await?)),
        StatusCode::NOT_FOUND => Ok(None),
        status => bail!(
            "the Kubernetes API answered {status}; the pod needs `get` on statefulsets/{name}"
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_tells_which_controller_made_the_pod() {
        let cut = format!("{}-5d4f8cx2k4q", "a".repeat(51));
        let cut_before_the_hash = format!("shop-{}x2k4q", "a".repeat(53));
        for (pod, kind) in [
            (
                "billing-0",
                Kind::Ordinal {
                    set: "billing",
                    ordinal: 0,
                },
            ),
            (
                "billing-eu-12",
                Kind::Ordinal {
                    set: "billing-eu",
                    ordinal: 12,
                },
            ),
            ("billing-5d4f8c7b9-x2k4q", Kind::Generated),
            ("billing-5d4f8c7b9-24567", Kind::Generated),
            ("billing-x2k4q", Kind::Generated),
            (&cut, Kind::Generated),
            (&cut_before_the_hash, Kind::Generated),
            ("laptop", Kind::Other),
            ("build-agent", Kind::Other),
        ] {
            assert_eq!(kind_of(pod), kind, "{pod}");
        }
    }

    #[test]
    fn an_ordinal_is_kept_only_within_the_replicas_of_a_live_set() {
        let shifted = json!({"spec": {"replicas": 2, "ordinals": {"start": 5}}});
        assert_eq!(
            [4, 5, 6, 7].map(|n| keeps(&shifted, n)),
            [false, true, true, false]
        );
        assert!(!keeps(&json!({"spec": {"replicas": 0}}), 0));
        let deleted = json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}, "spec": {"replicas": 2}});
        assert!(!keeps(&deleted, 0));
    }
}
