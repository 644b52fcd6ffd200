//! A vfio-user server on a thread, so that the suite needs no other program.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use huygens_bus::Signal;
use huygens_sim_attach::VfioUserServer;
use tempfile::TempDir;

pub(crate) struct Server {
    /// The name by which a client opens it.
    pub(crate) device: String,
    stop: Arc<Signal>,
    thread: Option<JoinHandle<()>>,
    _directory: TempDir,
}

impl Server {
    pub(crate) fn start(fabric: &str) -> Self {
        let (directory, stop) = (TempDir::new().unwrap(), Arc::new(Signal::new().unwrap()));
        let socket = directory.path().join("nic");
        let server = VfioUserServer::bind(&socket, fabric.as_bytes()).unwrap();
        let their_stop = Arc::clone(&stop);
        let thread = Some(thread::spawn(move || server.run(their_stop.as_fd()).unwrap()));
        Self {
            device: format!("vfio-user:{}", socket.display()),
            stop,
            thread,
            _directory: directory,
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.raise();
        self.thread.take().unwrap().join().unwrap();
    }
}
