//! The thread on which transactions run, one call after another, so that the member never waits.

use std::sync::{Arc, mpsc};

use rdkafka::consumer::Consumer;

use super::context::{Native, Signal};
use crate::engine::{Commit, Reason, Step};
use crate::group::Event;
use crate::hub::{Hub, Loop};
use crate::kafka::ffi::group::Identity;
use crate::kafka::produce::Transactions;

type Job = Box<dyn FnOnce(&mut Transactions) + Send>;

#[derive(Clone)]
pub struct Transactor {
    jobs: mpsc::Sender<Job>,
    hub: Arc<Hub>,
}

impl Transactor {
    pub fn spawn(mut transactions: Transactions, hub: Arc<Hub>) -> std::io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let thread = std::thread::Builder::new().name("transactions".into());
        thread.spawn(move || queue.into_iter().for_each(|job| job(&mut transactions)))?;
        Ok(Self { jobs, hub })
    }

    /// Waits for [`Transactions::prepare`].
    pub fn prepare(&self) -> Result<(), Reason> {
        let (reply, prepared) = mpsc::channel();
        self.run(move |it| _ = reply.send(it.prepare()));
        prepared.recv().expect("a panic ends the process")
    }

    pub fn step(&self, client: &Arc<Native>, step: Step) {
        match step {
            Step::Abort => self.abort(),
            Step::Write(writes) => self.ask(client, move |it| {
                Signal::Event(Event::Written(it.write(&writes)))
            }),
        }
    }

    pub fn commit(&self, client: &Arc<Native>, commits: Vec<Commit>, member: Arc<Identity>) {
        self.ask(client, move |it| {
            Signal::Committed(it.commit(&commits, member))
        });
    }

    pub fn abort(&self) {
        self.run(Transactions::abort);
    }

    /// The answer goes to the client that asked, and so is dropped with it.
    fn ask(
        &self,
        client: &Arc<Native>,
        job: impl FnOnce(&mut Transactions) -> Signal + Send + 'static,
    ) {
        let (signals, hub) = (client.context().signals(), self.hub.clone());
        self.run(move |transactions| {
            signals.push(job(transactions));
            hub.wake(Loop::Member);
        });
    }

    fn run(&self, job: impl FnOnce(&mut Transactions) + Send + 'static) {
        self.jobs
            .send(Box::new(job))
            .expect("a panic ends the process");
    }
}
