//! The ZooKeeper that a broker before Kafka 3.0 needs.

use std::net::{SocketAddr, TcpStream};

use super::java::QUICK_START;
use super::process::read_log;
use super::{Port, Process, Scratch, java, wait_until};

pub(super) struct ZooKeeper {
    _process: Process,
    port: Port,
    _scratch: Scratch,
}

impl ZooKeeper {
    /// Starts the one that comes with this version of Kafka.
    pub fn start(version: &str) -> Self {
        let (port, scratch) = (Port::claim(), Scratch::create());
        let address = port.address();
        // The admin server would listen on every interface.
        let settings = format!(
            "dataDir=data\nclientPortAddress={}\nclientPort={}\nadmin.enableServer=false\nforceSync=no\n",
            address.ip(),
            address.port()
        );
        let mut server = java(version);
        server
            .args(QUICK_START)
            .arg("org.apache.zookeeper.server.ZooKeeperServerMain")
            .arg(scratch.write("zookeeper.properties", settings))
            .current_dir(scratch.path());
        let log = scratch.write("zookeeper.log", "");
        let mut process = Process::spawn(&mut server, &log);
        wait_until("ZooKeeper listens", || {
            assert_eq!(
                process.exited(),
                None,
                "ZooKeeper exited:\n{}",
                read_log(&log)
            );
            TcpStream::connect(address).is_ok()
        });
        Self {
            _process: process,
            port,
            _scratch: scratch,
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }
}
