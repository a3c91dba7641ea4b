//! The fault run: a group for each protocol on three brokers, under load and a seeded schedule of
//! faults. By default each fault strikes once. `PILLION_SOAK_SECONDS` repeats them for that long,
//! and `PILLION_SOAK_SEED` picks the schedule.

mod audit;
mod transforms;

use std::env;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use rig::{Cluster, Signal, wait_until};

use self::audit::{Cause, Incident};
use super::fleet::{Fleet, Protocol, count};

const SESSION: Duration = Duration::from_secs(8);
const PODS: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Restart,
    Kill,
    Freeze,
    FreezePastSession,
    ScaleUp,
    ScaleDown,
    KillPartitionLeader,
    KillCoordinator,
}

const FAULTS: [Fault; 8] = [
    Fault::Restart,
    Fault::Kill,
    Fault::Freeze,
    Fault::FreezePastSession,
    Fault::ScaleUp,
    Fault::ScaleDown,
    Fault::KillPartitionLeader,
    Fault::KillCoordinator,
];

#[test]
fn faults_lose_nothing_rewind_nothing_and_explain_every_duplicate() {
    let mut cluster = Cluster::builder().nodes(3).start();
    let mut victims = Protocol::ALL
        .map(|protocol| Victim::start(protocol, Fleet::on(&cluster.topic(6), protocol, SESSION)));
    let loads = victims.each_ref().map(|victim| victim.fleet.load());
    run_schedule(&mut cluster, &mut victims, || true);
    drop(loads);
    for victim in &mut victims {
        print!("{:?}: ", victim.protocol);
        audit::check(&mut victim.fleet, &victim.incidents);
    }
}

/// Strikes groups that are under load, in rounds. After each they must flow again.
fn run_schedule(cluster: &mut Cluster, victims: &mut [Victim], is_enough: impl Fn() -> bool) {
    let soak = number_from("PILLION_SOAK_SECONDS").map(Duration::from_secs);
    let seed = number_from("PILLION_SOAK_SEED").unwrap_or(soak.map_or(1, |_| fastrand::u64(..)));
    println!("PILLION_SOAK_SEED={seed}");
    let mut rng = Rng::with_seed(seed);
    let start = Instant::now();
    loop {
        let mut round = FAULTS;
        rng.shuffle(&mut round);
        for fault in round {
            // Too short to recover in, so faults overlap.
            thread::sleep(Duration::from_millis(rng.u64(..2_000)));
            println!("{:>6.1?} {fault:?}", start.elapsed());
            strike(fault, rng.u32(..) as usize, cluster, victims);
        }
        for Victim { fleet, .. } in &mut *victims {
            fleet.wait_until_balanced();
            fleet.wait_until_flowing();
        }
        if start.elapsed() >= soak.unwrap_or_default() && is_enough() {
            break;
        }
    }
}

fn number_from(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok().filter(|text| !text.is_empty())?;
    let number = text.parse();
    Some(number.unwrap_or_else(|_| panic!("{variable} must be a whole number, not {text:?}")))
}

/// `pick` chooses the pod or the partition.
fn strike(fault: Fault, pick: usize, cluster: &mut Cluster, victims: &mut [Victim]) {
    let mut in_each_group = |harm: fn(&mut Victim, usize)| {
        thread::scope(|scope| {
            for victim in victims.iter_mut() {
                let pod = pick % victim.fleet.pods.len();
                scope.spawn(move || harm(victim, pod));
            }
        });
    };
    match fault {
        Fault::Restart => in_each_group(Victim::restart),
        Fault::Kill => in_each_group(Victim::kill),
        Fault::Freeze => in_each_group(|victim, pod| victim.freeze(pod, SESSION / 4)),
        Fault::FreezePastSession => {
            in_each_group(|victim, pod| victim.freeze(pod, SESSION * 5 / 4))
        }
        Fault::ScaleUp => in_each_group(|victim, _| victim.scale_up()),
        Fault::ScaleDown => in_each_group(Victim::scale_down),
        Fault::KillPartitionLeader => {
            let leaders = victims[0].fleet.topic.leaders();
            let leader = leaders[pick % leaders.len()];
            bounce(cluster, leader);
        }
        Fault::KillCoordinator => {
            let coordinator = cluster.coordinator();
            bounce(cluster, coordinator);
        }
    }
}

/// Kills a broker and brings it back, in sync, so that the next kill finds two other replicas.
fn bounce(cluster: &mut Cluster, id: i32) {
    cluster.restart(id);
    wait_until("every replica is in sync", || {
        let metadata = cluster.admin().inner().fetch_metadata(None, SESSION);
        metadata.is_ok_and(|metadata| {
            let mut partitions = metadata.topics().iter().flat_map(|all| all.partitions());
            partitions.all(|partition| partition.isr().len() == 3)
        })
    });
}

/// A group, and what has been done to it that may repeat records.
struct Victim {
    protocol: Protocol,
    fleet: Fleet,
    incidents: Vec<Incident>,
    pods_added: usize,
}

impl Victim {
    fn start(protocol: Protocol, mut fleet: Fleet) -> Self {
        fleet.scale_up_to(PODS);
        Self {
            protocol,
            fleet,
            incidents: Vec::new(),
            pods_added: 0,
        }
    }

    fn restart(&mut self, pod: usize) {
        self.stop(pod);
        self.fleet.pods[pod].respawn();
    }

    fn kill(&mut self, pod: usize) {
        self.fleet.pods[pod].sidecar.kill();
        self.note(pod, Cause::Kill);
        self.fleet.pods[pod].respawn();
    }

    fn freeze(&mut self, pod: usize, span: Duration) {
        let sidecar = &self.fleet.pods[pod].sidecar;
        sidecar.signal(Signal::Stop);
        thread::sleep(span);
        sidecar.signal(Signal::Cont);
        self.note(pod, Cause::Freeze);
    }

    /// The new pod has a Deployment's kind of name, so it leaves when it stops.
    fn scale_up(&mut self) {
        self.pods_added += 1;
        let digits = format!("{:04}", self.pods_added).into_bytes();
        let letters = digits.iter().map(|d| b"bcdfghjklm"[usize::from(d - b'0')]);
        let suffix: String = letters.map(char::from).collect();
        self.fleet.spawn(&format!("app-5d4f8c7b9-x{suffix}"));
    }

    fn scale_down(&mut self, pod: usize) {
        self.stop(pod);
        self.fleet.pods.remove(pod);
    }

    fn stop(&mut self, index: usize) {
        let pod = &mut self.fleet.pods[index];
        pod.sidecar.wait_until_live();
        audit::check_metrics_under_load(pod, &self.fleet.ledger);
        let lost = count(&pod.sidecar, "partitions_lost");
        pod.terminate();
        let code = pod.wait().code();
        assert!(
            matches!(code, Some(0 | 1)),
            "{} exited with {code:?}",
            pod.name
        );
        if code == Some(1) || lost > 0 {
            self.note(index, Cause::FailedCommit);
        }
    }

    fn note(&mut self, pod: usize, cause: Cause) {
        self.incidents.push(Incident {
            run: self.fleet.pods[pod].app.run,
            at: SystemTime::now(),
            cause,
        });
    }
}
